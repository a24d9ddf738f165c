// Prints what src/runtime/php must know of a version, from that version's headers.
#include <php.h>

#define FACT(name, value) printf(#name ": %lu\n", (unsigned long)(value))
#define FIELD(name, type, field) FACT(name, offsetof(type, field))

int main(void) {
    FIELD(current_frame, zend_executor_globals, current_execute_data);
    FIELD(function_instructions, zend_op_array, opcodes);
    FIELD(function_length, zend_op_array, last);
    FIELD(function_file, zend_op_array, filename);
    FIELD(function_line, zend_op_array, line_start);

    FIELD(FRAME_INSTRUCTION, zend_execute_data, opline);
    FIELD(FRAME_FUNCTION, zend_execute_data, func);
    FIELD(FRAME_FLAGS, zend_execute_data, This.u1.type_info);
    FIELD(FRAME_PREVIOUS, zend_execute_data, prev_execute_data);
    FIELD(FUNCTION_NAME, zend_function, common.function_name);
    FIELD(FUNCTION_CLASS, zend_function, common.scope);
    FIELD(CLASS_NAME, zend_class_entry, name);
    FIELD(STRING_HASH, zend_string, h);
    FIELD(STRING_LENGTH, zend_string, len);
    FIELD(STRING_CONTENT, zend_string, val);
    FIELD(INSTRUCTION_LINE, zend_op, lineno);
    FACT(INSTRUCTION_BYTES, sizeof(zend_op));
    FACT(CALLED_FROM_C, ZEND_CALL_TOP);
    FACT(WRITTEN_IN_C, ZEND_INTERNAL_FUNCTION);
}
