// Prints how many BPF programs, maps and links the machine has.
#include "waits.h"
#include <linux/bpf.h>

static int count(enum bpf_cmd next) {
    union bpf_attr attr = {0};
    int found = 0;
    for (; syscall(SYS_bpf, next, &attr, sizeof attr) == 0; found++) attr.start_id = attr.next_id;
    CHECK(errno == ENOENT);
    return found;
}

int main(void) {
    printf("%d programs, %d maps, %d links\n", count(BPF_PROG_GET_NEXT_ID),
           count(BPF_MAP_GET_NEXT_ID), count(BPF_LINK_GET_NEXT_ID));
}
