#include "tensors.h"

#include <stdint.h>

enum { NUMBERS_MAX = 512, ALIGNMENT = 16 };

static struct { PyObject *data_ptr, *device, *dtype, *is_neg, *requires_grad, *shape, *stride; } names;

bool bsm_intern_attribute_names(void) {
#define INTERN(name) (names.name = PyUnicode_InternFromString(#name))
    return INTERN(data_ptr) && INTERN(device) && INTERN(dtype) && INTERN(is_neg) && INTERN(requires_grad) &&
           INTERN(shape) && INTERN(stride);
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

// Adds the sizes from `first` on, and consumes the tuple. Sets `has_zero` if one of all the sizes is 0.
static bool add_sizes(digest *d, PyObject *sizes, Py_ssize_t first, bool *has_zero) {
    const Py_ssize_t count = sizes ? PyTuple_Size(sizes) : -1;
    bool added = count >= 0 && add_number(d, count);
    *has_zero = false;
    for (Py_ssize_t i = 0; i < count && added; i++) {
        const int64_t size = PyLong_AsLongLong(PyTuple_GetItem(sizes, i));
        *has_zero |= size == 0;
        added = size >= 0 && (i < first || add_number(d, size));
    }
    Py_XDECREF(sizes);
    return added;
}

// Consumes a value that is never freed, such as an element type or a boolean, so that its address may stand for it.
static const PyObject *immortal(PyObject *value) {
    Py_XDECREF(value);
    return value;
}

static bool add_tensor(digest *d, PyObject *tensor, bool grad_enabled, bool any_rows) {
    if (grad_enabled && immortal(PyObject_GetAttr(tensor, names.requires_grad)) != Py_False) return false;
    if (immortal(PyObject_CallMethodObjArgs(tensor, names.is_neg, NULL)) != Py_False) return false;
    const PyObject *dtype = immortal(PyObject_GetAttr(tensor, names.dtype));
    bool is_empty, is_expanded;
    if (!dtype || !add_number(d, (intptr_t)dtype) ||
        !add_sizes(d, PyObject_GetAttr(tensor, names.shape), any_rows, &is_empty) ||
        !add_sizes(d, PyObject_CallMethodObjArgs(tensor, names.stride, NULL), 0, &is_expanded))
        return false;
    const uintptr_t address = (uintptr_t)bsm_address_of(tensor);
    return !PyErr_Occurred() && (address || is_empty) && add_number(d, (int64_t)(address % ALIGNMENT));
}

enum { OP, ARGUMENTS, VALUE_TYPES, TENSOR_TYPES, GRAD_ENABLED, ANY_ROWS, PARAMETER_COUNT };

// A signature holds the op, then each argument or its device, then the digest of the tensors.
static bool fill_signature(PyObject *signature, PyObject *const *args, Py_ssize_t count) {
    digest d;
    d.count = 0;
    PyTuple_SetItem(signature, 0, Py_NewRef(args[OP]));
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *argument = PyTuple_GetItem(args[ARGUMENTS], i), *type = (PyObject *)Py_TYPE(argument), *item = NULL;
        if (argument == Py_None || PySet_Contains(args[VALUE_TYPES], type) == 1)
            item = Py_NewRef(argument);
        else if ((args[TENSOR_TYPES] == Py_None || PySet_Contains(args[TENSOR_TYPES], type) == 1) &&
                 add_tensor(&d, argument, args[GRAD_ENABLED] == Py_True, i < PyLong_AsLong(args[ANY_ROWS])))
            item = PyObject_GetAttr(argument, names.device);
        if (!item) return false;
        PyTuple_SetItem(signature, i + 1, item);
    }
    PyObject *bytes = PyBytes_FromStringAndSize((const char *)d.numbers, d.count * (Py_ssize_t)sizeof *d.numbers);
    return bytes && PyTuple_SetItem(signature, count + 1, bytes) == 0;
}

PyObject *bsm_signature(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != PARAMETER_COUNT || !PyTuple_Check(args[ARGUMENTS]))
        return PyErr_Format(PyExc_TypeError, "signature takes six arguments, of which the second is a tuple");
    const Py_ssize_t argument_count = PyTuple_Size(args[ARGUMENTS]);
    PyObject *signature = PyTuple_New(argument_count + 2);
    if (!signature || fill_signature(signature, args, argument_count)) return signature;
    Py_DECREF(signature);
    // An argument is no tensor, or has no strides or storage.
    if (PyErr_ExceptionMatches(PyExc_AttributeError) || PyErr_ExceptionMatches(PyExc_RuntimeError)) PyErr_Clear();
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
