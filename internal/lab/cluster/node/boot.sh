# The first process of a node, in new namespaces. It starts in the folder that becomes the node's root, and
# starts no program until all that belongs to the machine is out of sight or read-only.
set -euo pipefail
[[ $$ == 1 ]] || { echo "this script runs only as a node's first process" >&2; exit 1; }
mount() { command mount --no-mtab "$@"; }
mount --make-rprivate /
mount --bind . .
cd "$PWD"

# bind SOURCE TARGET shows a file or folder of the machine, read-only.
bind() {
	if [[ -d $1 ]]; then mkdir -p "$2"; else mkdir -p "$(dirname "$2")" && touch "$2"; fi
	mount --bind -o ro "$1" "$2"
}
for path in /usr /bin /sbin /lib /lib64 /etc/alternatives /etc/ld.so.cache /etc/protocols; do
	[[ ! -e $path ]] || bind "$path" ".$path"
done
{{- range $target, $source := .Programs }}
bind {{ printf "%q" $source }} {{ $target }}
{{- end }}

mkdir -p dev proc sys run tmp var/log
ln -sfn /run var/run
mount -t tmpfs tmpfs run
mount -t tmpfs tmpfs dev
cp -a /dev/{null,zero,full,random,urandom,tty} dev/
ln -s null dev/kmsg
ln -s /proc/self/fd dev/fd

# Only the sysctls of the node's own network stay writable.
mount -t proc proc proc
hostname {{ .Name }}
mount --bind proc/sys/net proc/sys/net
mount --rbind proc/sys proc/sys
mount -o remount,bind,ro proc/sys
for path in proc/{sysrq-trigger,acpi,bus,driver,fs,irq,scsi}; do
	[[ ! -e $path ]] || mount --bind -o ro "$path" "$path"
done
# cover SYSCTL VALUE
cover() {
	echo "$2" >"run/${1//\//.}"
	mount --bind "run/${1//\//.}" "proc/sys/$1"
}
{{- range $name, $value := .Sysctls }}
cover {{ $name }} {{ $value }}
{{- end }}
cover kernel/random/boot_id "$BOOT_ID"

# The node's cgroups are the roots of all that it sees.
mount -t sysfs -o ro sysfs sys
mount -t tmpfs tmpfs sys/fs/cgroup
{{- range $hierarchy, $dir := .Cgroups }}
echo 1 >{{ printf "%q" $dir }}/cgroup.procs
mkdir -p sys/fs/cgroup/{{ $hierarchy }}
mount --bind {{ printf "%q" $dir }} sys/fs/cgroup/{{ $hierarchy }}
{{- end }}
for hierarchy in sys/fs/cgroup/*,*; do
	[[ ! -d $hierarchy ]] || for controller in $(basename "$hierarchy" | tr , ' '); do ln -s "$(basename "$hierarchy")" "sys/fs/cgroup/$controller"; done
done

mkdir -p machine
pivot_root . machine
cd /
hash -r
umount --no-mtab --lazy machine
rmdir machine
mount --make-rshared /
# No program of the node can load a module, replace the kernel, set the clock or reach the hardware.
exec unshare --cgroup setpriv --inh-caps=-all --bounding-set=-sys_module,-sys_boot,-sys_time,-sys_rawio,-mac_admin,-syslog bash /init.sh
