// A few kilobytes that pass for a Go program and for each interpreter. Real ones take megabytes,
// and mutations rarely land in their tables.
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

__attribute__((section(".go.buildinfo"))) const struct {
    char header[32], version[10];
} build = {"\xff Go buildinf:", "\x08go1.22.1"};

// The file is also taken for its process's memory. That has the type `runtime.g` and one goroutine.
struct g {
    const void *lo, *hi, *sp, *pc, *g, *gopc, *startpc, *waiting;
    uint64_t atomicstatus, goid, waitreason, trackingSeq;
};

struct field {
    const char *name;
    const void *type;
    uint64_t offset;
};

struct type {
    uint64_t size, unused[1], kind, more[2], name;
    const void *element;
    const struct field *fields;
    uint64_t count;
};

#define FIELD(length, name, member) {"\0" length name, &types.g, offsetof(struct g, member)}

// `stack` and `sched` have the type of the whole, at offset zero.
static const struct types {
    char name[16];
    struct type pointer, g;
    struct field fields[16];
} types = {
    .name = "\0\12*runtime.g",
    .pointer = {.element = &types.g},
    .g = {.size = sizeof(struct g), .kind = 25ull << 56, .fields = types.fields, .count = 16},
    .fields = {
        FIELD("\5", "stack", lo),           FIELD("\5", "sched", lo),
        FIELD("\2", "lo", lo),              FIELD("\2", "hi", hi),
        FIELD("\2", "sp", sp),              FIELD("\2", "pc", pc),
        FIELD("\1", "g", g),                FIELD("\4", "goid", goid),
        FIELD("\11", "syscallsp", sp),      FIELD("\11", "syscallpc", pc),
        FIELD("\4", "gopc", gopc),          FIELD("\7", "startpc", startpc),
        FIELD("\7", "waiting", waiting),    FIELD("\12", "waitreason", waitreason),
        FIELD("\14", "atomicstatus", atomicstatus), FIELD("\13", "trackingSeq", trackingSeq),
    },
};

#define CODE(offset) ((const char *)_start + (offset))

static const uint32_t links[1] = {offsetof(struct types, pointer)};
static const void *const stack[8] = {CODE(20), CODE(20), CODE(300), CODE(300)};
static const struct g g = {stack, stack + 8, stack, CODE(10), &g, CODE(30), CODE(0), 0, 4, 1, 1};
static const void *const list[1] = {&g}, *const bss[3] = {list, (void *)1, (void *)1};
static const void *const data[4] = {0, 0, "GC assist marking", (void *)17};

__attribute__((section(".noptrdata"))) const void *module[48] = {
    [0] = &table,       [1] = table.names,   [4] = table.units,
    [7] = table.files,  [10] = table.values, [13] = &table.functions,
    [22] = _start,      [26] = data,         [27] = data + 4,
    [28] = bss,         [29] = bss + 3,      [37] = &types,
    [38] = &types + 1,  [40] = table.inlined, [41] = links,
    [44] = links,       [45] = (void *)1,    [46] = (void *)1,
};

uint64_t _PyRuntime[64] = {0x7970677562656478}, PyCode_Type = 1, Py_Version = 0x030d00f0;

void _PyEval_EvalFrameDefault(void) {}

uint64_t gHotSpotVMStructs, gHotSpotVMStructEntryArrayStride, gHotSpotVMStructEntryTypeNameOffset,
    gHotSpotVMStructEntryFieldNameOffset, gHotSpotVMStructEntryIsStaticOffset,
    gHotSpotVMStructEntryOffsetOffset, gHotSpotVMStructEntryAddressOffset, gHotSpotVMTypes,
    gHotSpotVMTypeEntryArrayStride, gHotSpotVMTypeEntryTypeNameOffset,
    gHotSpotVMTypeEntrySizeOffset;

uint64_t zend_execute, execute_ex, executor_globals;
const char php_build[] = "API20220829,NTS";

uint64_t rb_nogvl, ruby_symbols[3] = {241};
const char ruby_version[] = "3.3.0";

const uint32_t node_module_register, _ZN2v88internal7Version6major_E = 12,
    _ZN2v88internal7Version6minor_E = 4, v8dbg_TaggedSize = 8,
    v8dbg_type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE = 200,
    v8dbg_type_ScopeInfo__SCOPE_INFO_TYPE = 208, v8dbg_type_Script__SCRIPT_TYPE = 216;
