"""Holds the C declarations in Rust files to a vendor's real headers.

Every prototype, type alias, struct and constant that has one of the vendor's names becomes a C++
assertion, and the compiler checks them. Nothing of the headers is kept.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

PRIMITIVES = {
    "c_char": "char",
    "c_int": "int",
    "c_uint": "unsigned",
    "c_ulonglong": "unsigned long long",
    "c_void": "void",
    "i32": "int32_t",
    "u8": "uint8_t",
    "u16": "uint16_t",
    "u32": "uint32_t",
    "u64": "uint64_t",
    "usize": "size_t",
}
# `fn name(..) -> T`, or bindgen's field `name: unsafe extern "C" fn(..) -> T`.
FUNCTION = re.compile(
    r'(?:\bfn (\w+)|(\w+):\s*unsafe extern "C" fn)\(([^()]*)\)\s*(?:->\s*([^;,{]+?)\s*)?[;,{]'
)
# One of bindgen's layout tests, by which the Rust compiler holds a struct to these numbers.
LAYOUT = re.compile(r'\["(?:Size of|Offset of field:) (\w+)(?:::(\w+))?"\][^;]*?- (\d+)usize')


def cpp(rust: str) -> str:
    rust = re.sub(r"<.*>|(::)?std::(ffi|os::raw)::", "", rust).strip()
    if pointer := re.fullmatch(r"\*(const|mut) (.+)", rust):
        return cpp(pointer[2]) + (" const*" if pointer[1] == "const" else "*")
    if array := re.fullmatch(r"\[(.+); (\d+)(usize)?\]", rust):
        return f"std::array<{cpp(array[1])}, {array[2]}>"
    return PRIMITIVES.get(rust, rust)


def members(text: str) -> list[tuple[str, str]]:
    """The names, if any, and the types of a list of arguments or fields."""
    parts = (re.fullmatch(r"(?:(?:pub )?(\w+): )?(.+)", p.strip()) for p in text.split(","))
    return [(part[1], cpp(part[2])) for part in parts if part]


def c_type(name: str, source: str) -> str:
    # bindgen names a type that has no name in C after the struct that holds it.
    holder, is_unnamed, _ = name.partition("__bindgen")
    if is_unnamed and (field := re.search(rf"pub ([a-z]\w*): {name},", source)):
        return f"decltype({holder}::{field[1]})"
    # A function may have the same name as a struct.
    return f"struct {name}" if f"pub type {name}_t = {name};" in source else name


def assertions(source: str, prefix: str, open_ended: list[str]) -> Iterator[tuple[str, str]]:
    """Each declared name, with the C++ that compiles only if the headers agree."""
    source = re.sub(r"//.*", "", source)
    for plain, field, arguments, result in FUNCTION.findall(source):
        if "self" not in arguments and "$" not in arguments:
            name = plain or field
            name = prefix + name if name[0].isupper() else name
            types = ", ".join(kind for _, kind in members(arguments))
            yield (
                name,
                f"auto check = static_cast<{cpp(result or 'c_void')} (*)({types})>(&{name});",
            )
    for name, kind in re.findall(r"\btype (\w+) = ([^;]+);", source):
        ours = c_type(cpp(kind), source)
        same_kind = f"std::is_pointer_v<{name}> == std::is_pointer_v<{ours}>"
        yield name, f"static_assert(sizeof({name}) == sizeof({ours}) && {same_kind});"
    for name, value in re.findall(r"\bconst (\w+): \w+ = (-?[0-9a-fx_]+);", source):
        yield name, f"static_assert({name} == {value.replace('_', '')});"
    if layouts := LAYOUT.findall(source):
        for name, field, number in layouts:
            kind = c_type(name, source)
            if "__bindgen" not in kind + field:
                measure = f"offsetof({kind}, {field.rstrip('_')})" if field else f"sizeof({kind})"
                yield name, f"static_assert({measure} == {number});"
        return
    for name, body in re.findall(r"\bstruct (\w+) \{([^{}]*)\}", source):
        if "fn" in body:
            continue
        fields = members(body)
        check = f"struct Ours {{ {''.join(f'{kind} {field};' for field, kind in fields)} }};"
        for field, _ in fields:
            check += f"static_assert(offsetof(Ours, {field}) == offsetof({name}, {field}));"
            check += f"static_assert(sizeof(Ours::{field}) == sizeof({name}::{field}));"
        relation = "<=" if name in open_ended else "=="
        yield name, check + f"static_assert(sizeof(Ours) {relation} sizeof({name}));"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--header", action="append", required=True)
    parser.add_argument("-I", dest="folders", action="append", default=[])
    parser.add_argument("--names", required=True, help="a pattern for the start of its names")
    parser.add_argument("--prefix", default="", help="goes before capitalised functions")
    parser.add_argument("--open-ended", action="append", default=[], help="a struct that grows")
    options = parser.parse_args()

    lines = [f"#include <{name}>" for name in ["array", "cstddef", "type_traits", *options.header]]
    for file in options.files:
        found = assertions(file.read_text(), options.prefix, options.open_ended)
        checks = [(name, check) for name, check in found if re.match(options.names, name)]
        if not checks:
            sys.exit(f"error: {file} declares none of the vendor's names")
        print(f"{file}: {len(checks)} declarations")
        for name, check in checks:
            lines += [
                f'#line 1 "{file}, {name}"',
                f"namespace n{len(lines)} {{ {check} }}",
            ]
    compiler = ["c++", "-std=c++17", "-fsyntax-only", "-w", "-x", "c++", "-"]
    compiler += [f"-I{folder}" for folder in options.folders]
    return subprocess.run(compiler, input="\n".join(lines), text=True, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
