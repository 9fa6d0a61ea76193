// blocksmith._native: the C API, on Python's stable ABI.
#define PY_SSIZE_T_CLEAN
#include "tensors.h"

#include "blocksmith.h"

#include <stddef.h>
#include <string.h>

static const char CACHE[] = "bsm_cache", GEMM[] = "bsm_gemm", CALL[] = "bound_call";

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
    PyObject *parts = PyList_New(bsm_part_count(gemm, m));
    for (int i = 0; parts && i < bsm_part_count(gemm, m); i++) {
        bsm_choice choice = {.size = sizeof choice};
        const bsm_status status = bsm_describe_part(gemm, i, m, &choice);
        PyObject *part = status == BSM_OK
                             ? Py_BuildValue("siL", choice.config, (int)choice.origin, (long long)choice.tuned_m)
                             : raise_status(status);
        if (!part || PyList_SetItem(parts, i, part) != 0) Py_CLEAR(parts);
    }
    return parts;
}

static PyObject *packed_bytes(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *text = NULL;
    if (!PyArg_ParseTuple(args, "s", &text)) return NULL;
    bsm_problem problem = {.size = sizeof problem};
    size_t bytes = 0;
    bsm_status status = bsm_parse_problem(text, &problem);
    if (status == BSM_OK) status = bsm_packed_bytes(&problem, &bytes);
    return status == BSM_OK ? PyLong_FromSize_t(bytes) : raise_status(status);
}

// ---- Launching

#define ROLE(field)                                                                                                    \
    { #field, offsetof(bsm_operands, field) }
static const struct {
    const char *name;
    size_t offset;
} roles[] = {ROLE(a),
             ROLE(b),
             ROLE(d),
             ROLE(a_scales),
             ROLE(b_scales),
             ROLE(c),
             ROLE(global_scale),
             ROLE(routing),
             ROLE(d_scales),
             ROLE(workspace),
             ROLE(norm_weight),
             ROLE(residual),
             ROLE(new_residual),
             ROLE(zero_points),
             ROLE(d_global_scale),
             ROLE(down),
             ROLE(down_scales),
             ROLE(down_global_scale),
             ROLE(down_bias),
             ROLE(input_scale),
             ROLE(down_input_scale),
             ROLE(expert_ids),
             ROLE(expert_weights),
             ROLE(expert_map)};
enum { ROLE_COUNT = sizeof roles / sizeof roles[0] };

static bool is_matrix(int role) {
    return roles[role].offset != offsetof(bsm_operands, routing) &&
           roles[role].offset != offsetof(bsm_operands, workspace);
}

// What stays the same from one launch to the next.
typedef struct {
    const bsm_gemm *gemm;
    bsm_operands operands;
    int tensors[ROLE_COUNT];       // which of a launch's tensors holds each role, or -1
    long long offsets[ROLE_COUNT]; // within that tensor, in bytes
} bound_call;

enum { TENSORS_MAX = 32 };

static void free_call(PyObject *capsule) { PyMem_Free(PyCapsule_GetPointer(capsule, CALL)); }

static PyObject *bind(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule = NULL, *places = NULL;
    bound_call call = {.operands.size = sizeof call.operands};
    bsm_operands *o = &call.operands;
    if (!PyArg_ParseTuple(args, "OO!ffd(ddd)d", &capsule, &PyTuple_Type, &places, &o->alpha, &o->beta, &o->epsilon,
                          &o->gate_limit, &o->gate_alpha, &o->gate_beta, &o->routed_scale) ||
        !(call.gemm = PyCapsule_GetPointer(capsule, GEMM)))
        return NULL;
    call.operands.workspace_bytes = bsm_workspace_bytes(call.gemm);
    for (int role = 0; role < ROLE_COUNT; role++) {
        PyObject *place = PyTuple_GetItem(places, role);
        long long stride = 0, group_stride = 0;
        if (!place ||
            !PyArg_ParseTuple(place, "iLLL", &call.tensors[role], &call.offsets[role], &stride, &group_stride))
            return NULL;
        if (call.tensors[role] >= TENSORS_MAX) return PyErr_Format(PyExc_IndexError, "a launch has too many tensors");
        if (is_matrix(role))
            *(bsm_matrix *)((char *)&call.operands + roles[role].offset) =
                (bsm_matrix){.stride = stride, .group_stride = group_stride};
    }
    bound_call *kept = PyMem_Malloc(sizeof *kept);
    if (!kept) return PyErr_NoMemory();
    *kept = call;
    return PyCapsule_New(kept, CALL, free_call);
}

static bsm_status launch_call(const bound_call *call, int64_t m, char *const *addresses, bsm_stream stream) {
    bsm_operands operands = call->operands;
    operands.m = m;
    _Static_assert(offsetof(bsm_matrix, data) == 0, "every role starts with its address");
    for (int role = 0; role < ROLE_COUNT; role++) {
        char *address = call->tensors[role] < 0 ? NULL : addresses[call->tensors[role]];
        if (address) address += call->offsets[role];
        memcpy((char *)&operands + roles[role].offset, (void *)&address, sizeof address);
    }
    PyThreadState *thread = PyEval_SaveThread(); // the driver blocks when its queue is full
    const bsm_status status = bsm_launch(call->gemm, &operands, stream);
    PyEval_RestoreThread(thread);
    return status;
}

static PyObject *launch(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 4 || !PyTuple_Check(args[0]) || !PyTuple_Check(args[2]) || PyTuple_Size(args[2]) > TENSORS_MAX)
        return PyErr_Format(PyExc_TypeError, "launch takes a tuple of calls, M, a tuple of tensors, and a stream");
    const int64_t m = PyLong_AsLongLong(args[1]);
    bsm_stream stream = PyLong_AsVoidPtr(args[3]);
    char *addresses[TENSORS_MAX] = {0};
    for (Py_ssize_t i = 0; i < PyTuple_Size(args[2]) && !PyErr_Occurred(); i++)
        addresses[i] = bsm_address_of(PyTuple_GetItem(args[2], i));
    if (PyErr_Occurred()) return NULL;

    for (Py_ssize_t i = 0; i < PyTuple_Size(args[0]); i++) {
        const bound_call *call = PyCapsule_GetPointer(PyTuple_GetItem(args[0], i), CALL);
        if (!call) return NULL;
        const bsm_status status = launch_call(call, m, addresses, stream);
        if (status != BSM_OK) return raise_status(status);
    }
    return Py_NewRef(Py_None);
}

static PyObject *role_names(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    PyObject *names = PyTuple_New(ROLE_COUNT);
    for (int role = 0; names && role < ROLE_COUNT; role++) {
        PyObject *name = PyUnicode_FromString(roles[role].name);
        if (!name || PyTuple_SetItem(names, role, name) != 0) Py_CLEAR(names);
    }
    return names;
}

// ---- The module

// _native.pyi documents these.
static PyMethodDef functions[] = {
    {"version", version, METH_NOARGS, NULL},
    {"open_cache", open_cache, METH_VARARGS, NULL},
    {"prepare", prepare, METH_VARARGS, NULL},
    {"describe", describe, METH_VARARGS, NULL},
    {"packed_bytes", packed_bytes, METH_VARARGS, NULL},
    {"role_names", role_names, METH_NOARGS, NULL},
    {"bind", bind, METH_VARARGS, NULL},
    {"launch", (PyCFunction)(void (*)(void))launch, METH_FASTCALL, NULL},
    {"signature", (PyCFunction)(void (*)(void))bsm_signature, METH_FASTCALL, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "blocksmith._native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void) { return bsm_intern_attribute_names() ? PyModuleDef_Init(&definition) : NULL; }
