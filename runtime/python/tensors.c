#include "tensors.h"

#include <stdint.h>

enum { NUMBERS_MAX = 512, ALIGNMENT = 16 };

static struct { PyObject *data_ptr, *device, *dtype, *requires_grad, *shape, *stride; } names;

bool bsm_intern_attribute_names(void) {
#define INTERN(name) (names.name = PyUnicode_InternFromString(#name))
    return INTERN(data_ptr) && INTERN(device) && INTERN(dtype) && INTERN(requires_grad) && INTERN(shape) &&
           INTERN(stride);
#undef INTERN
}

void *bsm_address_of(PyObject *object) {
    if (!object || object == Py_None) return NULL;
    if (PyLong_CheckExact(object)) return PyLong_AsVoidPtr(object);
    PyObject *number = PyObject_CallMethodObjArgs(object, names.data_ptr, NULL);
    void *address = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
    return address;
}

// ---- Signatures. Each of these steps fails with an exception, or without one if there is to be no signature.

typedef struct {
    int64_t numbers[NUMBERS_MAX];
    Py_ssize_t count;
} digest;

static bool add_number(digest *d, int64_t number) {
    if (d->count == NUMBERS_MAX) return false;
    d->numbers[d->count++] = number;
    return true;
}

// Consumes the tuple.
static bool add_sizes(digest *d, PyObject *sizes) {
    const Py_ssize_t count = sizes ? PyTuple_Size(sizes) : -1;
    bool added = count >= 0 && add_number(d, count);
    for (Py_ssize_t i = 0; i < count && added; i++) {
        const int64_t size = PyLong_AsLongLong(PyTuple_GetItem(sizes, i));
        added = size >= 0 && add_number(d, size);
    }
    Py_XDECREF(sizes);
    return added;
}

// Only for attributes whose values are never freed: types of elements, and booleans.
static const PyObject *constant_of(PyObject *tensor, PyObject *name) {
    PyObject *value = PyObject_GetAttr(tensor, name);
    Py_XDECREF(value);
    return value;
}

static bool add_tensor(digest *d, PyObject *tensor, bool grad_enabled) {
    if (grad_enabled && constant_of(tensor, names.requires_grad) != Py_False) return false;
    const PyObject *dtype = constant_of(tensor, names.dtype);
    if (!dtype || !add_number(d, (intptr_t)dtype) || !add_sizes(d, PyObject_GetAttr(tensor, names.shape)) ||
        !add_sizes(d, PyObject_CallMethodObjArgs(tensor, names.stride, NULL)))
        return false;
    const uintptr_t address = (uintptr_t)bsm_address_of(tensor);
    return !PyErr_Occurred() && add_number(d, (int64_t)(address % ALIGNMENT));
}

// The op, then each argument or its device, then the digest of the tensors.
static bool fill_signature(PyObject *signature, PyObject *const *args, Py_ssize_t count) {
    PyObject *op = args[0], *arguments = args[1], *value_types = args[2], *tensor_types = args[3];
    digest d;
    d.count = 0;
    PyTuple_SetItem(signature, 0, Py_NewRef(op));
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *argument = PyTuple_GetItem(arguments, i), *type = (PyObject *)Py_TYPE(argument), *item = NULL;
        if (PySet_Contains(value_types, type) == 1)
            item = Py_NewRef(argument);
        else if (PySet_Contains(tensor_types, type) == 1 && add_tensor(&d, argument, args[4] == Py_True))
            item = PyObject_GetAttr(argument, names.device);
        if (!item) return false;
        PyTuple_SetItem(signature, i + 1, item);
    }
    PyObject *bytes = PyBytes_FromStringAndSize((const char *)d.numbers, d.count * (Py_ssize_t)sizeof *d.numbers);
    return bytes && PyTuple_SetItem(signature, count + 1, bytes) == 0;
}

PyObject *bsm_signature(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 5 || !PyTuple_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "signature takes five arguments, of which the second is a tuple");
    const Py_ssize_t argument_count = PyTuple_Size(args[1]);
    PyObject *signature = PyTuple_New(argument_count + 2);
    if (!signature || fill_signature(signature, args, argument_count)) return signature;
    Py_DECREF(signature);
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_RuntimeError)) PyErr_Clear(); // it has no strides or storage
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
