// What each call needs to know of its tensors. It is read here because a loop in Python would take longer than the
// launch, and through their Python attributes because those are the same in every release of PyTorch.
#ifndef BSM_PYTHON_TENSORS_H
#define BSM_PYTHON_TENSORS_H

#include <Python.h>

#include <stdbool.h>

bool bsm_intern_attribute_names(void);

// Of a tensor, an integer or None. If it fails, it sets an exception.
void *bsm_address_of(PyObject *object);

// _native.signature
PyObject *bsm_signature(PyObject *module, PyObject *const *args, Py_ssize_t count);

#endif
