use std::fs;
use std::path::Path;

use cclkit_adaptor::{DType, Op, Result};
use cclkit_nccl_like::engine::{Argument, Passing, Value};

use crate::Profile;
use crate::document::BUNDLED;

const CLEAN: &str = r#"memory = "host"
[library]
files = ["libaccl.so"]
prefix = "accl"
id_bytes = 256
[library.functions]
Send = "accl_send(comm, send, count, peer, dtype)"
[dtypes]
u8 = 1
bf16 = 10
[ops]
sum = 0
max = 2
"#;

fn read(text: impl AsRef<[u8]>) -> Result<Profile> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cclkit_Acme-NPU.toml");
    fs::write(&path, text).unwrap();
    Profile::read(&path)
}

type Numbers<T> = [(T, i32)];

fn numbers(profile: &Profile) -> (&Numbers<DType>, &Numbers<Op>) {
    (&profile.description.dtypes, &profile.description.ops)
}

#[test]
fn a_profile_typed_by_hand_reads_as_a_clean_one() {
    let typed = CLEAN
        .replace("bf16 = 10", "BF16 = 0xA  # as in the header")
        .replace("max = 2", "\tMax = \"0X2\"")
        .replace("[dtypes]", "[ DTypes ]")
        .replace("id_bytes = 256", "ID-Bytes = 0x100")
        .replace(r#"["libaccl.so"]"#, "' libaccl.so '")
        .replace("Send = \"accl_send(comm, send,", "send = \"accl_send ( Comm,SEND ,")
        .replace('\n', "\r\n");
    let (clean, typed) = (read(CLEAN).unwrap(), read(format!("\u{feff}{typed}")).unwrap());
    assert_eq!(
        numbers(&typed),
        (&[(DType::U8, 1), (DType::BF16, 10)][..], &[(Op::Sum, 0), (Op::Max, 2)][..])
    );
    assert_eq!((&*typed.name, typed.description.id_bytes), ("acme_npu", 256));
    assert_eq!(typed.description.functions, clean.description.functions);
}

#[test]
fn a_slip_is_named_with_its_line_and_its_fix() {
    for (old, new, words) in [
        ("prefix =", "prefx =", &[":4: unknown key `prefx`", "did you mean `prefix`"][..]),
        ("id_bytes = 256", "id_bytes = 256\nfeatures = []", &[":6: ", "move it to the top"]),
        ("[dtypes]", "[dtype]", &[":8: unknown section", "did you mean `dtypes`"]),
        ("bf16", "bfloat16", &[":10: unknown dtype", "did you mean `bf16`"]),
        ("max = 2", "max = 0", &[":13: max = 0, but sum has that number too", ".toml:12"]),
        ("max = 2", "max = 2\nMAX = 3", &["is given twice"]),
        ("max = 2", "premulsum = 5", &[":13: premulsum has no number"]),
        ("max = 2", "max = two", &[":13: ", "max = two"]),
        ("max = 2", "max = 0x100000000", &[":13: `max` must be a whole number of 32 bits"]),
        ("u8 = 1", "", &["has no `u8` or `i8`"]),
        ("256", "0", &[":5: `id_bytes` must be from 1 to 16384"]),
        ("id_bytes = 256", "", &["has no `id_bytes` in [library]"]),
        ("Send =", "Sent =", &[":7: unknown function", "did you mean `Send`"]),
        ("peer,", "pear,", &[":7: Send has no argument `pear`", "did you mean `peer`"]),
        ("peer,", "", &[":7: accl_send is not given `peer`"]),
        ("accl_send(", "$(touch x)(", &[":7: ", "not the name of a C function"]),
        ("Send = \"accl_send(", "GetVersion = \"v(version)\" #", &[":7: ", "write &version"]),
        (r#"memory = "host""#, "", &["no section [runtime]", r#"memory = "host""#]),
        ("\"host\"", "\"host\"\nfeatures = [\"events\"]", &[":2: unknown feature `events`"]),
        ("\"host\"", "\"host\"\nextends = \"rcl\"", &[":2: ", "did you mean `rccl`"]),
        ("\"host\"", "\"host\"\nextends = \"cclkit_Acme-NPU.toml\"", &["in a cycle"]),
        ("\"host\"", "\"host\"\nformat = 2\n[new]", &[":2: this cclkit reads only format = 1"]),
        ("max = 2", "[environment]\nA = \"{localrank}\"", &[":14: ", "mean `{local_rank}`"]),
        ("max = 2", "[environment]\n\"A=B\" = 1", &[":14: ", "cannot be set"]),
    ] {
        let error = read(CLEAN.replacen(old, new, 1)).map(drop).expect_err(new).to_string();
        assert!(words.iter().all(|word| error.contains(word)), "{new}: {error}");
    }
    let utf16 = Vec::from_iter(CLEAN.encode_utf16().flat_map(u16::to_le_bytes));
    assert!(read(utf16).unwrap_err().to_string().contains("save it as UTF-8"));
}

#[test]
fn an_extension_changes_only_what_it_names() {
    let text = "extends = 'RCCL'\nlibrary.files = 'libx.so'\n[ops]\nmax = 3\nmin = 2\navg = false";
    let (profile, base) = (read(text).unwrap(), Profile::read(Path::new("rccl")).unwrap());
    assert_eq!(numbers(&profile).1, [(Op::Sum, 0), (Op::Prod, 1), (Op::Max, 3), (Op::Min, 2)]);
    assert_eq!((&*profile.name, numbers(&profile).0), ("acme_npu", numbers(&base).0));
    let error = read("extends = 'rccl'\nops.max = 3").unwrap_err().to_string();
    assert!(
        error.contains(":2: max = 3, but min") && error.contains("bundled profile nccl"),
        "{error}"
    );
}

#[test]
fn arguments_may_be_addresses_numbers_and_the_device() {
    let init = "CommInitRank = 'init(&comm, 0x1, &device, &rank, ranks, &id)'\nSend";
    let profile = read(CLEAN.replace("Send", init)).unwrap();
    let expected = [
        (Value::Parameter(0), Passing::Itself),
        (Value::Number(1), Passing::Itself),
        (Value::Device, Passing::Address),
        (Value::Parameter(3), Passing::Address),
        (Value::Parameter(1), Passing::Itself),
        (Value::Parameter(2), Passing::Itself),
    ];
    let expected = expected.map(|(value, passing)| Argument { value, passing });
    assert_eq!(profile.description.functions["CommInitRank"].arguments, expected);
}

#[test]
fn variables_are_text_with_the_ranks_place_filled_in() {
    let profile =
        read(format!("{CLEAN}[environment]\nA = '{{local_rank}}/{{local_ranks}} $(id)'\na = 0x10"));
    let expected =
        [("A", "1/4 $(id)"), ("a", "16")].map(|(name, value)| (name.into(), value.into()));
    assert_eq!(profile.unwrap().environment.of_rank(1, 4), expected);
}

#[test]
fn unsupported_items_name_dtypes_ops_or_both() {
    let list = "id_bytes = 1\nunsupported = ['AVG', 'bf16', 'f32 f64, min/max']";
    let profile = read(CLEAN.replace("id_bytes = 256", list)).unwrap();
    for (dtype, op, reduces) in [
        (DType::U8, Op::Avg, false),
        (DType::BF16, Op::Sum, false),
        (DType::F64, Op::Min, false),
        (DType::F32, Op::Sum, true),
        (DType::U8, Op::Max, true),
    ] {
        assert_eq!(profile.reduces(dtype, op), reduces, "{dtype} {op}");
    }
}

#[test]
fn every_bundled_profile_reads() {
    for (name, _) in BUNDLED {
        assert_eq!(Profile::read(Path::new(name)).unwrap().name, *name);
    }
}
