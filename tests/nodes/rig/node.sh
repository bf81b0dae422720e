#!/usr/bin/env bash
# node.sh DIRECTORY: holds the cgroups and namespaces of one node, until its standard input is closed.
# Once they are ready, it prints the pid to enter them by. Needs cgroup v1.
set -euo pipefail
directory=$1

if [[ ${2:-} != --unshared ]]; then
  # Below the caller's own cgroups, so that the caller's limits hold for pods too.
  cgroups=()
  remove_cgroups() {
    for cgroup in "${cgroups[@]}"; do
      # A cgroup stays busy for a moment after its last process.
      for _ in {1..100}; do find "$cgroup" -depth -type d -delete && break || sleep 0.1; done
    done
  }
  trap remove_cgroups EXIT
  while IFS=: read -r _ controllers path; do
    [[ $controllers ]] || continue
    cgroup=/sys/fs/cgroup/${controllers#name=}${path%/}/test-node-$$
    mkdir "$cgroup" && cgroups+=("$cgroup")
    if [[ $controllers == cpuset ]]; then
      cp "$cgroup"/../cpuset.{cpus,mems} "$cgroup"
      echo 1 > "$cgroup/cgroup.clone_children"
    fi
  done < /proc/self/cgroup
  (
    for cgroup in "${cgroups[@]}"; do echo 0 > "$cgroup/cgroup.procs"; done
    exec unshare --cgroup --ipc --mount --net --pid --uts --fork --kill-child "$0" "$directory" --unshared
  )
  exit
fi

# This is process 1. With it go all the node's processes, mounts and links.
read -r pid _ < /proc/self/stat  # /proc is still the caller's
mount -t proc proc /proc
mount -t tmpfs run /run
mount -t sysfs sysfs /sys
mount -o remount,bind,ro /sys
mount -t tmpfs cgroups /sys/fs/cgroup
while IFS=: read -r _ controllers _; do
  [[ $controllers ]] || continue
  hierarchy=/sys/fs/cgroup/${controllers#name=}
  mkdir "$hierarchy"
  mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$hierarchy"
  mkdir "$hierarchy/pods"
done < /proc/self/cgroup
mount -t tmpfs -o size=16g,mode=755 disk /var/lib
mkdir "$directory/log"
mount --bind "$directory/log" /var/log

# These belong to the whole machine. The kubelet insists on its own values, so it is shown them in plain files.
for folder in /proc/sys/{fs,kernel,vm}; do mount --bind -o ro "$folder" "$folder"; done
for setting in kernel/panic=10 kernel/panic_on_oops=1 kernel/keys/root_maxbytes=25000000 \
  kernel/keys/root_maxkeys=1000000 vm/overcommit_memory=1 vm/panic_on_oom=0; do
  file=$(mktemp --tmpdir=/run)
  echo "${setting#*=}" > "$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /  # for the kubelet; unshare has already cut these mounts off from the machine's

hostname "$(basename "$directory")"
echo "$pid"
read -r _ || true
