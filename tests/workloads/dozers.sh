#!/bin/sh
# In a guest: records a JVM and a Python that sleep again and again, and prints the stacks of the
# waits that a timer has ended.
mkfifo /tmp/input
java -Xint -XX:+UseSerialGC -cp /classes Dozer <>/tmp/input >/tmp/said &
java=$!
python3 -S -c 'import time
def doze(): time.sleep(0.05)
while True: doze()' &
python=$!
until grep -qs ready /tmp/said; do sleep 0.2; done
"$OFFCPUD_BIN" record -p "$java,$python" -d 2m -o /tmp/offcpu.data &
recorder=$!
while kill -0 $recorder; do
    sleep 2
    "$OFFCPUD_BIN" report /tmp/offcpu.data --format folded --wakers | grep -F '[timer]' >/tmp/woken || :
    if grep -q 'Dozer.main' /tmp/woken && grep -q 'doze (' /tmp/woken; then break; fi
done
cat /tmp/woken
