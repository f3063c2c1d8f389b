// The limited API, so that a cross build against 3.7's headers loads in the arm64 Python that Debian has.
#define Py_LIMITED_API 0x03070000
#include <Python.h>

extern "C" long jump_fcontext(long);

static PyObject *jump(PyObject *, PyObject *number) { return PyLong_FromLong(jump_fcontext(PyLong_AsLong(number))); }

static PyMethodDef methods[] = {{"jump", jump, METH_O, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_raylet", nullptr, -1, methods};

PyMODINIT_FUNC PyInit__raylet() { return PyModule_Create(&definition); }
PyMODINIT_FUNC PyInit__streaming() { return PyModule_Create(&definition); }
extern "C" int RedisModule_OnLoad() { return 0; }
