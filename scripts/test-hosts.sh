# shellcheck shell=bash
# Test hosts on this machine, for parts to source after lib.sh. It takes root.
#
# A host is a network namespace with its own name, hosts file, boot id and /dev/shm, so that MPI
# and cclkit take it for another machine. The hosts are node0, node1, ... at 10.77.0.1, 10.77.0.2,
# ... on a switch that nothing else reaches, so several runs can coexist. They share all other files.

# make_hosts COUNT [ipv6]
# Sets $hosts, and $work, a scratch folder. The script's exit removes both: set no other EXIT trap.
make_hosts() {
    local count=$1 family=${2:-ipv4} index host
    ((EUID == 0)) || fail "test hosts are network namespaces, which only root can make"
    debian_packages iproute2
    work=$(mktemp -d -t cclkit-hosts-XXXXXX)
    hosts=()
    trap remove_hosts EXIT
    ip netns add "$(namespace_of switch)"
    ip -n "$(namespace_of switch)" link add switch up type bridge
    printf '127.0.0.1 localhost\n::1 localhost\n' >"$work/hosts"
    for ((index = 0; index < count; index++)); do
        host=node$index
        hosts+=("$host")
        ip netns add "$(namespace_of "$host")"
        ip -n "$(namespace_of "$host")" link set lo up
        ip -n "$(namespace_of "$host")" link add eth0 type veth peer name "$host" netns "$(namespace_of switch)"
        ip -n "$(namespace_of switch)" link set "$host" master switch up
        if [[ $family == ipv6 ]]; then
            ip -n "$(namespace_of "$host")" address add "fd77::$((index + 1))/64" dev eth0 nodad
            echo "fd77::$((index + 1)) $host" >>"$work/hosts"
        else
            ip -n "$(namespace_of "$host")" address add "10.77.0.$((index + 1))/24" dev eth0
            echo "10.77.0.$((index + 1)) $host" >>"$work/hosts"
        fi
        restore_link "$host"
        mkdir "$work/$host"
        cat /proc/sys/kernel/random/uuid >"$work/$host/boot_id"
    done
    for host in "${hosts[@]}"; do cp "$work/hosts" "$work/$host/hosts"; done
    write_host_scripts
}

namespace_of() {
    echo "${work##*/}-$1"
}

# `enter HOST COMMAND...` runs a command there, with an empty /dev/shm.
# `agent` does so as ssh would.
write_host_scripts() {
    cat >"$work/enter" <<'END'
#!/bin/sh
work=${0%/*}
exec ip netns exec "${work##*/}-$1" unshare --uts sh -ec '
    hostname "$1"
    mount --bind "$0/$1/hosts" /etc/hosts
    mount --bind "$0/$1/boot_id" /proc/sys/kernel/random/boot_id
    mount -t tmpfs shm /dev/shm
    shift
    exec "$@"' "$work" "$@"
END
    cat >"$work/agent" <<'END'
#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
exec "${0%/*}/enter" "$host" sh -c "$*"
END
    chmod +x "$work/enter" "$work/agent"
}

# Ends what still runs on the hosts, and removes them.
remove_hosts() {
    local host namespace
    for host in "${hosts[@]}" switch; do
        namespace=$(namespace_of "$host")
        ip netns pids "$namespace" 2>/dev/null | xargs -r kill -KILL 2>/dev/null || true
        ip netns delete "$namespace" 2>/dev/null || true
    done
    rm -rf "$work"
    hosts=()
    trap - EXIT
}

# on_host HOST COMMAND...
on_host() {
    "$work/enter" "$@"
}

# shape_link RATE, such as 1gbit: what each host may send.
shape_link() {
    local host
    for host in "${hosts[@]}"; do
        tc -n "$(namespace_of "$host")" qdisc replace dev eth0 root tbf rate "$1" burst 256kb latency 20ms
    done
}

# cut_link HOST: its packets vanish at the switch, with no reset and no loss of carrier.
cut_link() {
    ip -n "$(namespace_of switch)" link set "$1" nomaster
}

# restore_link HOST
restore_link() {
    ip -n "$(namespace_of switch)" link set "$1" master switch
    ip -n "$(namespace_of "$1")" link set eth0 up
    until [[ $(ip -n "$(namespace_of "$1")" -brief link show eth0) == *" UP "* ]]; do sleep 0.1; done
}

# bytes_sent HOST: all that it has put on its link.
bytes_sent() {
    on_host "$1" cat /sys/class/net/eth0/statistics/tx_bytes
}

# Makes the adaptor nccl load the stand-in, which then spans the hosts. Its data crosses no link.
use_nccl_stand_in() {
    export CCLKIT_NCCL_LIBRARY=${built:?}/libstand_in_nccl.so STAND_IN_FABRIC=$work
}

# launch openmpi|mpich|torchrun RANKS COMMAND...
# RANKS gives each host's share, from node0 on: 2,2 or 3,2. The ranks get the exported variables.
# The job has $job_seconds, or 600.
launch() {
    local launcher=$1 shares slots=() total=0 index
    IFS=, read -ra shares <<<"$2"
    shift 2
    for index in "${!shares[@]}"; do
        slots+=("${hosts[index]}:${shares[index]}")
        total=$((total + shares[index]))
    done
    local list limit=(timeout --kill-after 10 "${job_seconds:-600}") bin
    list=$(IFS=, && echo "${slots[*]}")
    case $launcher in
    openmpi)
        bin=$(python_env openmpi)/bin
        on_host node0 env PATH="$bin:$PATH" "${limit[@]}" mpirun --allow-run-as-root --bind-to none \
            --prtemca plm_ssh_agent "$work/agent" --prtemca plm_ssh_no_tree_spawn 1 \
            --mca pml ob1 --mca btl self,sm,tcp --mca mpi_yield_when_idle 0 \
            --host "$list" -np "$total" "$@" </dev/null
        ;;
    mpich)
        bin=$(python_env mpich)/bin
        on_host node0 env PATH="$bin:$PATH" "${limit[@]}" mpiexec -launcher ssh -launcher-exec "$work/agent" \
            -hosts "$list" -np "$total" "$@" </dev/null
        ;;
    torchrun)
        local agents=() agent status=0
        bin=$(python_env torch-newest)/bin
        for index in "${!shares[@]}"; do
            on_host "${hosts[index]}" env -u PYTHONDONTWRITEBYTECODE PATH="$bin:$PATH" OMP_NUM_THREADS=1 "${limit[@]}" torchrun \
                --nnodes "${#shares[@]}" --node-rank "$index" --nproc-per-node "${shares[index]}" \
                --master-addr node0 --log-dir "$work/torchrun" --no-python "$@" </dev/null &
            agents+=($!)
        done
        for agent in "${agents[@]}"; do wait "$agent" || status=$?; done
        return "$status"
        ;;
    *) fail "no launcher is named '$launcher'; there are: openmpi mpich torchrun" ;;
    esac
}
