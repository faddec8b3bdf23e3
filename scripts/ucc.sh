# shellcheck shell=bash disable=SC2154
# For the parts that run UCC. Source it after lib.sh.

# Installs it in $ucc, and makes the adaptor load it. With its dependencies, CUDA would come too.
use_ucc() {
    ucc=$cache/ucc-1.8.0
    [[ -e $ucc/lib/libucc.so.1 ]] || micromamba create -q -y --no-deps -p "$ucc" -c conda-forge \
        ucc=1.8.0 ucx=1.22.0 rdma-core libnl libgcc libstdcxx libgomp
    export CCLKIT_UCC_LIBRARY=$ucc/lib
}

# Prints what adaptors/ucc/src/sys.rs must hold. Call use_ucc first.
ucc_bindings() {
    local version=0.73.2
    local folder=$cache/bindgen-$version
    debian_packages libclang-dev >&2
    [[ -x $folder/bin/bindgen ]] || cargo install -q --debug --locked --root "$folder" \
        --no-default-features --features runtime "bindgen-cli@$version" >&2
    "$folder/bin/bindgen" "$ucc/include/ucc/api/ucc.h" \
        --dynamic-loading Functions --dynamic-link-require-all --wrap-unsafe-ops --rust-edition 2024 --rust-target 1.85 \
        --no-doc-comments --no-prepend-enum-name --no-derive-debug \
        --clang-macro-fallback --clang-macro-fallback-build-dir "$work" \
        --rustfmt-configuration-file "$PWD/rustfmt.toml" \
        --allowlist-function 'ucc_(get_version|status_string|init_version|lib_config_(read|release))' \
        --allowlist-function 'ucc_context_(config_(read|modify|release)|create|progress|destroy)' \
        --allowlist-function 'ucc_team_(create_post|create_test|destroy)|ucc_collective_(init|post|finalize)' \
        --allowlist-type 'ucc_(lib_params|team_params|coll_args)_field|ucc_coll_args_flags_t' \
        --allowlist-var 'UCC_API_M.*|UCC_DT_(U?INT|FLOAT)(8|32|64)' \
        -- -I "$ucc/include"
}
