# shellcheck shell=bash disable=SC2154
# For the parts that run the manual's shell blocks. Source it after lib.sh.

# Runs them on the pages in PAGES, or on all. Any arguments are for scripts/manual.py.
run_manual() {
    debian_packages make pkgconf
    build --workspace --lib --bins --examples

    # A reader's checkout after a release build, which also holds the plugin of an adaptor `acme`.
    mkdir -p "$work"/{bin,plugins,checkout/target/release}
    find "$PWD" -mindepth 1 -maxdepth 1 ! -name target -exec ln -s -t "$work/checkout" {} +
    BUILT=$built scripts/install-hosts "$work/.local"
    cd "$work/checkout"
    "$built/cclkit" new acme --template c --out "$work/acme" >/dev/null
    make -s -C "$work/acme"
    cp "$work/acme/libcclkit_acme.so" "$work/plugins"
    ln -s -t target/release "$built"/{cclkit,examples,*.so} "$work/plugins/libcclkit_acme.so"

    # The checkout is built already.
    cat >"$work/bin/cargo" <<END
#!/usr/bin/env bash
[[ \$1 == build && -L Cargo.toml ]] || exec '$(command -v cargo)' "\$@"
END
    # Without --slow, the suite runs a few of its cases, unless the block chooses them.
    cat >"$work/bin/cclkit" <<END
#!/usr/bin/env bash
[[ $# != 0 || \$1 != conform || \$* =~ --help|--filter|--rerun-failed ]] || set -- "\$@" --filter 'all_reduce/f32/*/count=1*'
exec '$built/cclkit' "\$@"
END
    chmod +x "$work"/bin/*

    # shellcheck disable=SC2086
    PATH=$work/bin:$PATH CARGO_HOME=${CARGO_HOME:-$HOME/.cargo} RUSTUP_HOME=${RUSTUP_HOME:-$HOME/.rustup} \
        HOME=$work BUILT=$built CCLKIT_PLUGIN_PATH=$work/plugins \
        "$(python3 -c 'import sys; print(sys.executable)')" scripts/manual.py "$@" \
        ${PAGES:-README.md CONTRIBUTING.md docs/*.md}
}
