// blocksmith._native: the C API, on Python's stable ABI.
#define PY_SSIZE_T_CLEAN
#include "tensors.h"

#include "blocksmith.h"

static const char CACHE[] = "bsm_cache", GEMM[] = "bsm_gemm";

static PyObject *raise_status(bsm_status status) {
    PyObject *type = status == BSM_ERROR_ARGUMENT      ? PyExc_ValueError
                     : status == BSM_ERROR_UNSUPPORTED ? PyExc_NotImplementedError
                     : status == BSM_ERROR_MEMORY      ? PyExc_MemoryError
                                                       : PyExc_RuntimeError;
    return PyErr_Format(type, "%s", bsm_last_error());
}

static PyObject *version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    return PyUnicode_FromString(bsm_version());
}

static void close_cache(PyObject *capsule) { bsm_close(PyCapsule_GetPointer(capsule, CACHE)); }

static PyObject *open_cache(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path = NULL, *shipped = NULL;
    int writable = 0;
    if (!PyArg_ParseTuple(args, "yyp", &path, &shipped, &writable)) return NULL;
    const bsm_open_options options = {sizeof options, .shipped = *shipped ? shipped : NULL, .writable = writable};
    bsm_cache *cache = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const bsm_status status = bsm_open(*path ? path : NULL, &options, &cache);
    PyEval_RestoreThread(thread);
    return status == BSM_OK ? PyCapsule_New(cache, CACHE, close_cache) : raise_status(status);
}

// A gemm is never released, as nothing tells us when the last CUDA graph that holds its kernels is gone.
static PyObject *prepare(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule = NULL;
    const char *text = NULL;
    long long min_m = 0, max_m = 0;
    int may_compile = 0;
    if (!PyArg_ParseTuple(args, "OsLLp", &capsule, &text, &min_m, &max_m, &may_compile)) return NULL;
    bsm_cache *cache = PyCapsule_GetPointer(capsule, CACHE);
    if (!cache) return NULL;
    bsm_problem problem = {.size = sizeof problem};
    bsm_status status = bsm_parse_problem(text, &problem);
    if (status != BSM_OK) return raise_status(status);
    problem.m = min_m;
    const bsm_prepare_options options = {sizeof options, .max_m = max_m, .no_compile = !may_compile};
    bsm_gemm *gemm = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    status = bsm_prepare(cache, &problem, &options, &gemm);
    PyEval_RestoreThread(thread);
    if (status != BSM_OK) return raise_status(status);
    return Py_BuildValue("Nn", PyCapsule_New(gemm, GEMM, NULL), (Py_ssize_t)bsm_workspace_bytes(gemm));
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule = NULL;
    long long m = 0;
    if (!PyArg_ParseTuple(args, "OL", &capsule, &m)) return NULL;
    const bsm_gemm *gemm = PyCapsule_GetPointer(capsule, GEMM);
    if (!gemm) return NULL;
    bsm_choice choice = {.size = sizeof choice};
    const bsm_status status = bsm_describe(gemm, m, &choice);
    if (status != BSM_OK) return raise_status(status);
    return Py_BuildValue("siL", choice.config, (int)choice.origin, (long long)choice.tuned_m);
}

// In the order of _kernel.ROLES. The workspace follows them.
enum { MATRIX_COUNT = 9 };

static PyObject *launch(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule = NULL, *strides = NULL, *tensors = NULL;
    long long m = 0;
    unsigned long long stream = 0;
    bsm_operands operands = {.size = sizeof operands};
    if (!PyArg_ParseTuple(args, "(OLOff)OK", &capsule, &m, &strides, &operands.alpha, &operands.beta, &tensors,
                          &stream))
        return NULL;
    const bsm_gemm *gemm = PyCapsule_GetPointer(capsule, GEMM);
    if (!gemm) return NULL;
    if (PyTuple_Size(strides) != 2L * MATRIX_COUNT || PyTuple_Size(tensors) != MATRIX_COUNT + 1)
        return PyErr_Format(PyExc_TypeError, "launch takes a tuple of strides and a tuple of tensors");

    bsm_matrix routing;
    bsm_matrix *const matrices[MATRIX_COUNT] = {&operands.a,
                                                &operands.b,
                                                &operands.d,
                                                &operands.a_scales,
                                                &operands.b_scales,
                                                &operands.c,
                                                &operands.global_scale,
                                                &routing,
                                                &operands.d_scales};
    for (Py_ssize_t i = 0; i < MATRIX_COUNT && !PyErr_Occurred(); i++)
        *matrices[i] = (bsm_matrix){.data = bsm_address_of(PyTuple_GetItem(tensors, i)),
                                    .stride = PyLong_AsLongLong(PyTuple_GetItem(strides, 2 * i)),
                                    .group_stride = PyLong_AsLongLong(PyTuple_GetItem(strides, 2 * i + 1))};
    if (PyErr_Occurred()) return NULL;
    operands.m = m;
    operands.routing = routing.data;
    operands.workspace = bsm_address_of(PyTuple_GetItem(tensors, MATRIX_COUNT));
    operands.workspace_bytes = operands.workspace ? bsm_workspace_bytes(gemm) : 0;
    if (PyErr_Occurred()) return NULL;

    PyThreadState *thread = PyEval_SaveThread(); // the driver blocks when its queue is full
    const bsm_status status = bsm_launch(gemm, &operands, (bsm_stream)stream); // NOLINT(performance-no-int-to-ptr)
    PyEval_RestoreThread(thread);
    return status == BSM_OK ? Py_NewRef(Py_None) : raise_status(status);
}

// _native.pyi documents these.
static PyMethodDef functions[] = {
    {"version", version, METH_NOARGS, NULL},
    {"open_cache", open_cache, METH_VARARGS, NULL},
    {"prepare", prepare, METH_VARARGS, NULL},
    {"describe", describe, METH_VARARGS, NULL},
    {"launch", launch, METH_VARARGS, NULL},
    {"signature", (PyCFunction)(void (*)(void))bsm_signature, METH_FASTCALL, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "blocksmith._native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void) { return bsm_intern_attribute_names() ? PyModuleDef_Init(&definition) : NULL; }
