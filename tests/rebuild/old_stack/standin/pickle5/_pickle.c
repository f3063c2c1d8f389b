#include <Python.h>

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_pickle"};

PyMODINIT_FUNC PyInit__pickle(void) { return PyModule_Create(&definition); }
