#!/bin/bash
# Runs its arguments as a command that has a SLURM of two nodes to itself. It needs root.
# The daemons live in namespaces of their own, so they reach no network, and all die with the command or its time limit.
set -euo pipefail
if [[ $$ != 1 ]]; then
    exec timeout --signal=KILL "${CLUSTER_SECONDS:-900}" unshare --net --pid --fork --kill-child --mount-proc "$0" "$@"
fi

# Process numbers repeat in each new namespace, and MPI names its shared memory after them.
mount -t tmpfs tmpfs /dev/shm
# This goes with the namespace. Removing it on exit would race with the daemons, which still write to it then.
state=/dev/shm/slurm
mkdir --mode=755 "$state"
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with only 127.0.0.1, the resolver takes the machine to have no IPv4

host=$(hostname --short)
export SLURM_CONF=$state/slurm.conf
{
    echo "ClusterName=tests"
    echo "SlurmctldHost=$host(127.0.0.1)"
    echo "SlurmUser=root"
    # A requeued job waits until its old credentials have expired.
    echo "AuthInfo=socket=$state/munge.socket,cred_expire=5"
    echo "SchedulerParameters=sched_interval=1,batch_sched_delay=0"
    echo "ProctrackType=proctrack/linuxproc"
    echo "TaskPlugin=task/none"
    echo "SelectType=select/cons_tres"
    echo "SelectTypeParameters=CR_CPU"
    echo "SlurmdParameters=config_overrides"
    echo "ReturnToService=2"
    for setting in StateSaveLocation=controller SlurmctldPidFile=controller.pid SlurmdSpoolDir=%n SlurmdPidFile=%n.pid; do
        echo "${setting/=/=$state/}"
    done
    for number in 1 2; do
        echo "NodeName=node$number NodeHostname=$host NodeAddr=127.0.0.1 Port=$((6900 + number)) CPUs=2"
    done
    echo "PartitionName=tests Nodes=ALL Default=YES"
} >"$SLURM_CONF"

mungekey --create --keyfile="$state/munge.key"
munged --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
    --pid-file="$state/munge.pid" --seed-file="$state/munge.seed" --log-file="$state/munge.log"
slurmctld -D &>"$state/controller.log" &
slurmd -D -N node1 &>"$state/node1.log" &
slurmd -D -N node2 &>"$state/node2.log" &

until [[ $(sinfo --noheader --states=idle --format=%D 2>/dev/null) == 2 ]]; do
    if ((SECONDS > 60)); then
        tail "$state"/*.log >&2
        echo "The private SLURM did not start." >&2
        exit 1
    fi
    sleep 0.5
done
BASELINES_PRIVATE_SLURM=1 "$@"
