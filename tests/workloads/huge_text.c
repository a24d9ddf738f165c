// usage: huge_text move|copy. Puts an anonymous copy in the place of its own code, as programs do
// to get huge pages: by moving it there, or by mapping fresh memory there and filling that. Then it
// says "ready" and sleeps, again and again.
#include "waits.h"
#include <link.h>
#include <sys/mman.h>

static char *text;
static size_t size;

static int find_text(struct dl_phdr_info *program, size_t unused, void *none) {
    (void)unused, (void)none;
    for (const ElfW(Phdr) *part = program->dlpi_phdr; !text; part++)
        if (part->p_type == PT_LOAD && part->p_flags & PF_X) {
            uintptr_t start = program->dlpi_addr + part->p_vaddr;
            text = (char *)(start & -4096);
            size = (start + part->p_memsz - (uintptr_t)text + 4095) & -4096;
        }
    return 1;
}

struct tools {
    typeof(mmap) *map;
    typeof(memcpy) *copy;
    typeof(mprotect) *protect;
};

// It runs from the copy, since its own code is gone for a moment.
FRAME static void refill(struct tools *with, char *to, char *from, size_t bytes) {
    with->map(to, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    with->copy(to, from, bytes);
    with->protect(to, bytes, PROT_READ | PROT_EXEC);
}

FRAME void inner(void) { sleep_ms(20); }

FRAME void outer(void) {
    for (int i = 0; i < 3000; i++) inner();
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    dl_iterate_phdr(find_text, NULL);
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(memcpy(copy, text, size), size, PROT_READ | PROT_EXEC) == 0);
    if (strcmp(argv[1], "move") == 0) {
        CHECK(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, text) == text);
    } else {
        typeof(refill) *moved = (void *)(copy + ((char *)refill - text));
        moved(&(struct tools){mmap, memcpy, mprotect}, text, copy, size);
    }
    say("ready");
    outer();
}
