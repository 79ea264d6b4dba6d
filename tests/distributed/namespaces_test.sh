#!/usr/bin/env bash
# Runs a program on two simulated hosts: network namespaces connected by a veth pair.
set -euo pipefail

# `mpirun` calls this script instead of ssh, with a host name and a command.
if [[ -n ${ROTE_TEST_MACHINES:-} ]]; then
  # shellcheck disable=SC2016
  exec ip netns exec "$1" unshare --uts sh -c 'hostname "$0" && exec sh -c "$*"' "$@"
fi

program=$(realpath "$1")
shift # The remaining arguments are the mpirun command.
machines=("rote-$$-a" "rote-$$-b")
trap 'printf "netns delete %s\n" "${machines[@]}" | ip -force -batch - 2>/dev/null || true' EXIT
if ! { ip netns add "${machines[0]}" && ip netns add "${machines[1]}" && unshare --uts true &&
  ip -n "${machines[0]}" link add veth0 type veth peer name veth0 netns "${machines[1]}"; }; then
  echo "skipped: this user cannot make network namespaces"
  exit 77
fi
for i in 0 1; do
  ip -n "${machines[i]}" address add "192.0.2.$((i + 1))/24" dev veth0
  ip -n "${machines[i]}" link set veth0 up
  ip -n "${machines[i]}" link set lo up
done

script=$(realpath "$0")
ROTE_TEST_MACHINES=2 "$script" "${machines[0]}" "${@@Q}" --host "${machines[0]},${machines[1]}" \
  --prtemca plm_ssh_agent "${script@Q}" --prtemca prte_do_not_resolve 1 \
  --mca btl self,tcp -x ROTE_TEST_MACHINES -n 2 "${program@Q}"

# The longest test alone sends more than this.
sent=$(ip netns exec "${machines[0]}" cat /sys/class/net/veth0/statistics/tx_bytes)
echo "$sent bytes were sent over the veth pair"
((sent > 64 << 20))
