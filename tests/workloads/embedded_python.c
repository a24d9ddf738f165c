// A python3 whose interpreter is in libpython.
#include <Python.h>

int main(int argc, char **argv) { return Py_BytesMain(argc, argv); }
