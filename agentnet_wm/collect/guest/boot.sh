# The virtual machine's first process, once the image has unpacked this folder. All that can change is in memory.
set -e
cd /run/collect
for name in passwd group machine-id; do mount --bind "guest/etc/$name" "/etc/$name"; done
mkdir -p /dev/shm
for folder in /tmp /var/tmp /dev/shm; do mount -t tmpfs -o size=256m,mode=1777 tmpfs "$folder"; done
mount -t tmpfs -o size=256m,uid=1000,gid=1000,mode=755 tmpfs /home/user
# This brings the loopback interface up, for a task's web site.
python3 -BSc "import fcntl, _socket; fcntl.ioctl(_socket.socket(), 0x8914, b'lo'.ljust(16, bytes(1)) + bytes([1]) + bytes(23))"
echo desktop >/proc/sys/kernel/hostname
until port=$(ls /dev/vport*); do sleep 0.1; done
exec setpriv --reuid 1000 --regid 1000 --clear-groups --no-new-privs /usr/bin/python3 -B -m guest <>"$port" >&0
