// A few kilobytes that pass for a Go binary and for a CPython. Real ones take megabytes, and
// mutations rarely land in their tables.
#include <stddef.h>
#include <stdint.h>

void _start(void) { __asm__(".fill 512, 1, 0x90"); }

// A `_func` of Go 1.20, with the three tables of values and four of data that inlining needs.
struct function {
    uint32_t entry, name, arguments, defer, pcsp, pcfile, pcln, npcdata, unit, line;
    uint8_t id, flag, padding, nfuncdata;
    uint32_t pcdata[3], funcdata[4];
};

struct functions {
    uint32_t entries[5];
    struct function outer, top;
};

static const struct {
    uint64_t header[9];
    char names[32], files[8];
    uint32_t units[2];
    uint8_t values[16];
    struct functions functions;
    uint32_t inlined[4];
} table = {
    .header = {0x08010000fffffff1, 2},
    .names = "main.outer\0main.leaf\0main.top",
    .files = "main.go",
    // From 1: frame sizes and lines. From 6: the file. From 10: which call is inlined.
    .values = {0, 2, 4, 48, 127, 0, 2, 0x80, 2, 0, 0, 8, 2, 64, 0},
    .functions = {
        .entries = {0, offsetof(struct functions, outer), 256, offsetof(struct functions, top), 512},
        .outer = {0, 0, 0, 0, 1, 6, 1, 3, 0, 1, 0, 0, 0, 4, {0, 0, 10}},
        .top = {256, 21, 0, 0, 1, 6, 1, 0, 0, 1, 0, 1},
    },
    .inlined = {0, 11, 4},
};

__attribute__((section(".noptrdata"))) const void *module[48] = {
    [0] = &table,       [1] = table.names,   [4] = table.units,
    [7] = table.files,  [10] = table.values, [13] = &table.functions,
    [22] = _start,      [40] = table.inlined,
};

uint64_t _PyRuntime[64] = {0x7970677562656478}, PyCode_Type = 1, Py_Version = 0x030d00f0;

void _PyEval_EvalFrameDefault(void) {}
