#!/usr/bin/env bash
# Runs a command beside a single-node Slurm on loopback, which it starts and stops.
set -euo pipefail
PATH="$PATH:/usr/sbin"
for program in munged slurmctld slurmd; do
  command -v "$program" >/dev/null || { echo "No $program: apt install slurm-wlm munge" >&2; exit 2; }
done

home=$(mktemp -d)
chmod 755 "$home"
stop() {
  scancel --signal=KILL --full --user="$(id -un)" 2>/dev/null || true
  kill $(jobs -p) 2>/dev/null || true
  wait
  rm -rf "$home"
}
export SLURM_CONF="$home/slurm.conf"
trap stop EXIT

free_port() { python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }
mkdir "$home/state" "$home/spool"
cat > "$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$(free_port)
SlurmdPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
KillWait=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=usual Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
END

(umask 077; head -c 128 /dev/urandom > "$home/munge.key")
munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
  --pid-file="$home/munged.pid" --seed-file="$home/munged.seed" > "$home/munged.log" 2>&1 &
until [ -S "$home/munge.socket" ] || ! kill -0 $! 2>/dev/null; do sleep 0.1; done
slurmctld -D > "$home/slurmctld.log" 2>&1 &
slurmd -D -N localhost > "$home/slurmd.log" 2>&1 &

for _ in $(seq 30); do
  if [ "$(sinfo --noheader --partition=usual --format=%t 2>/dev/null)" = idle ]; then
    BIAS_BENCH_TEST_SLURM=1 "$@"
    exit
  fi
  sleep 1
done
echo "Slurm did not start:" >&2
tail "$home"/*.log >&2
exit 1
