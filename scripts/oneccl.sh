# shellcheck shell=bash disable=SC2154
# For the parts that run Intel's oneCCL on the CPU. Source it after lib.sh.

# Installs it in $oneccl.
install_oneccl() {
    local version=2022.2.0 package
    oneccl=$cache/oneccl-$version
    if [[ ! -d $oneccl/include ]]; then
        # Each has a folder of its own, since the GPU's wheel has a libccl.so.1 too.
        for package in oneccl oneccl-cpu oneccl-cpu-devel; do
            uv pip install -q --no-deps --python python3 --target "$work/$package" "$package==$version"
        done
        rm -rf "$oneccl"
        micromamba create -q -y -p "$oneccl/fabric" -c conda-forge libfabric1
        install -D -t "$oneccl/lib" "$work"/oneccl/lib/libccl{.so.2,_legacy_cpu.so} "$work"/oneccl-cpu/lib/libccl{.so.1,_openmp.so.0}
        mv "$work/oneccl-cpu-devel/include" "$oneccl"
    fi
}

# Installs it, and keeps it on loopback.
use_oneccl() {
    install_oneccl
    export LD_LIBRARY_PATH=$oneccl/lib:$oneccl/fabric/lib FI_PROVIDER=tcp FI_TCP_IFACE=lo CCL_KVS_IFACE=lo
    # On a busy machine, a rank that only yields takes 50 ms for each call.
    export CCL_YIELD=sleep
}
