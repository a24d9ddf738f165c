// Prints where the CPython whose headers it is built with keeps what offcpud reads.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define SHOW(name, value) printf(#name ": %zu\n", (size_t)(value))
#define FIELD(name, type, field) SHOW(name, offsetof(type, field))

int main(void) {
    FIELD(runtime_main, _PyRuntimeState, interpreters.main);
    FIELD(runtime_first, _PyRuntimeState, interpreters.head);
    FIELD(interpreter_next, PyInterpreterState, next);
    FIELD(object_type, PyObject, ob_type);
    FIELD(object_size, PyVarObject, ob_size);
    FIELD(text_hash, PyASCIIObject, hash);
    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_id, PyThreadState, thread_id);
    FIELD(code_name, PyCodeObject, co_name);
    FIELD(code_file, PyCodeObject, co_filename);
    FIELD(code_lines, PyCodeObject, co_linetable);
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
#if PY_MINOR_VERSION == 10
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
    FIELD(thread_frame, PyThreadState, frame);
    FIELD(thread_call, PyThreadState, cframe);
    FIELD(call_previous, CFrame, previous);
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_position, PyFrameObject, f_lasti);
    FIELD(code_qualified_name, PyCodeObject, co_name);
#else
    FIELD(interpreter_threads, PyInterpreterState, threads.head);
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(code_qualified_name, PyCodeObject, co_qualname);
    FIELD(code_instructions, PyCodeObject, co_code_adaptive);
#if PY_MINOR_VERSION == 11
    FIELD(call_previous, _PyCFrame, previous);
    FIELD(frame_entry, _PyInterpreterFrame, is_entry);
#else
    FIELD(frame_entry, _PyInterpreterFrame, owner);
    // The owners from 3 up are frames that lie on the C stack.
    _Static_assert(FRAME_OWNED_BY_FRAME_OBJECT == 2 && FRAME_OWNED_BY_CSTACK >= 3, "owners");
#endif
#if PY_MINOR_VERSION <= 12
    FIELD(thread_call, PyThreadState, cframe);
    FIELD(call_frame, _PyCFrame, current_frame);
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_position, _PyInterpreterFrame, prev_instr);
#else
    FIELD(thread_frame, PyThreadState, current_frame);
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_position, _PyInterpreterFrame, instr_ptr);
#endif
#endif
    // What src/runtime/python/code.rs goes by.
    _Static_assert(offsetof(PyASCIIObject, length) == 16, "length");
    _Static_assert(offsetof(PyASCIIObject, state) == 32, "state");
    _Static_assert(sizeof(PyASCIIObject) == (PY_MINOR_VERSION < 12 ? 48 : 40), "ASCII text");
    _Static_assert(sizeof(PyCompactUnicodeObject) == (PY_MINOR_VERSION < 12 ? 72 : 56), "text");
    _Static_assert(offsetof(PyBytesObject, ob_sval) == 32, "bytes");
}
