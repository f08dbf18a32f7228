/* Stands in for NVIDIA's libraries, so that ONNX Runtime's real providers start with no GPU.
 *
 * No kernel runs and no engine is built: this shows options, placement and errors, and never a value.
 * stand_ins.py links it under each library's name, and makes each function that is not here return 0.
 *
 *   RIG_CALLS        a file that gets a line for each call that a test looks for
 *   RIG_CAPABILITY   the GPU's major compute capability (default 8)
 *   RIG_CUDA_ERROR   the error with which the runtime refuses to start
 *   RIG_NVML_PIDS    how NVML lists processes: 0 by their own ids, 1 as in a container, 2 so and with a stranger
 */
#include <dlfcn.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <malloc.h>
#include <string.h>
#include <unistd.h>

static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

static void note(const char *format, ...) {
    FILE *calls = getenv("RIG_CALLS") ? fopen(getenv("RIG_CALLS"), "a") : NULL;
    if (!calls) return;
    va_list values;
    va_start(values, format);
    vfprintf(calls, format, values);
    va_end(values);
    fputc('\n', calls);
    fclose(calls);
}

long zero(void) { return 0; }
static long one(void) { return 1; }

/* CUDA, cuBLAS, cuDNN and NVML. The device's memory is the host's. */

#define ALIAS(name, original) extern __typeof(original) name __attribute__((alias(#original)))
enum { MAJOR_CAPABILITY = 75 };

size_t rig_allocated; /* NVML's copy of this file reads the runtime's. */

int cudaMalloc(void **memory, size_t size) {
    if (posix_memalign(memory, 256, size + 1)) return 2;
    return rig_allocated += malloc_usable_size(*memory), 0;
}
ALIAS(cudaMallocHost, cudaMalloc);
ALIAS(cudaHostAlloc, cudaMalloc);
int cudaFree(void *memory) { return rig_allocated -= malloc_usable_size(memory), free(memory), 0; }
ALIAS(cudaFreeHost, cudaFree);
int cudaMemcpy(void *to, const void *from, size_t size) { return memmove(to, from, size), 0; }
ALIAS(cudaMemcpyAsync, cudaMemcpy);
int cudaMemGetInfo(size_t *unused, size_t *total) { return *unused = *total = 1ul << 30, 0; }

int cudaStreamCreate(void **handle) { return *handle = malloc(1), 0; }
ALIAS(cudaStreamCreateWithFlags, cudaStreamCreate);
ALIAS(cudaEventCreate, cudaStreamCreate);
ALIAS(cudaEventCreateWithFlags, cudaStreamCreate);
ALIAS(cublasCreate_v2, cudaStreamCreate);
ALIAS(cublasLtCreate, cudaStreamCreate);
ALIAS(cudnnCreate, cudaStreamCreate);
int cudaStreamSynchronize(void) { return setting("RIG_CUDA_ERROR", 0); }
int cudaStreamDestroy(void) { return 0; }
int cudaStreamIsCapturing(void *stream, int *status) { return *status = 0, 0; }

int cuInit(void) { return 0; }
ALIAS(cuDevicePrimaryCtxRetain, cuInit);
ALIAS(cuCtxSetCurrent, cuInit);
ALIAS(cuCtxSynchronize, cuInit);
ALIAS(cuModuleLoadData, cuInit);
ALIAS(cuModuleGetFunction, cuInit);
int cuLaunchKernel(void) { return setenv("RIG_CUDA_ERROR", "700", 1); } /* Only a test of a fault launches one so. */
int cuDeviceGetPCIBusId(char *id) { return sprintf(id, "0000:A%c:00.0", getenv("CUDA_VISIBLE_DEVICES")[7]), 0; }
int cudaSetDevice(void) { return setting("RIG_CUDA_ERROR", 0); }
int cudaGetDeviceCount(int *count) { return *count = 1, setting("RIG_CUDA_ERROR", 0); }
ALIAS(cuDeviceGetCount, cudaGetDeviceCount);
int cudaGetDevice(int *index) { return *index = 0, 0; }
ALIAS(cuDeviceGet, cudaGetDevice);
int cudaDeviceGetByPCIBusId(int *index, const char *bus_id) { return *index = 0, 0; }
int cudaRuntimeGetVersion(int *version) { return *version = 13000, 0; }
ALIAS(cudaDriverGetVersion, cudaRuntimeGetVersion);
int nvmlSystemGetDriverVersion(char *version) { return strcpy(version, "580.1"), 0; }
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, void **gpu) { return *gpu = malloc(1), strlen(bus_id) != 12; }

typedef struct { unsigned pid; unsigned long long used; unsigned gpu_instance, compute_instance; } ProcessInfo;

int nvmlDeviceGetComputeRunningProcesses_v3(void *gpu, unsigned *count, ProcessInfo *infos) {
    size_t *allocated = dlsym(dlopen("libcudart.so.13", RTLD_NOW), "rig_allocated");
    int listing = setting("RIG_NVML_PIDS", 0);
    infos[0] = (ProcessInfo){getpid() + (listing ? 1 << 23 : 0), (300 << 20) + *allocated};
    infos[1] = (ProcessInfo){1 << 24, 5000ull << 20};
    return *count = listing == 1 ? 1 : 2, 0;
}
size_t cudnnGetVersion(void) { return 91000; }
const char *cudaGetErrorString(void) { return "an error of the stand-in"; }
ALIAS(cudaGetErrorName, cudaGetErrorString);
ALIAS(cudnnGetErrorString, cudaGetErrorString);

int cuDeviceGetAttribute(int *value, int attribute) {
    return *value = attribute == MAJOR_CAPABILITY ? setting("RIG_CAPABILITY", 8) : 0, 0;
}
ALIAS(cudaDeviceGetAttribute, cuDeviceGetAttribute);

int cudaGetDeviceProperties(char *properties) { /* By their offsets in CUDA 13's cudaDeviceProp. */
    enum { SIZE = 1008, WARP = 308, BLOCK_THREADS = 320, MAJOR = 360, PROCESSORS = 384, PROCESSOR_THREADS = 604 };
    memset(properties, 0, SIZE);
    *(int *)(properties + WARP) = 32;
    *(int *)(properties + BLOCK_THREADS) = *(int *)(properties + PROCESSOR_THREADS) = 1024;
    *(int *)(properties + MAJOR) = setting("RIG_CAPABILITY", 8);
    *(int *)(properties + PROCESSORS) = 1;
    return 0;
}

/* A convolution is offered one engine, with no notes on it and no need of memory. */
int cudnnBackendCreateDescriptor(int kind, void **descriptor) { return *descriptor = malloc(1), 0; }
int cudnnBackendGetAttribute(void *descriptor, int name, int type, int64_t wanted, int64_t *count, void *values) {
    enum { INT64 = 3, NUMERICAL_NOTE = 11, DESCRIPTOR = 15, BEHAVIOR_NOTE = 19 };
    int is_note = type == NUMERICAL_NOTE || type == BEHAVIOR_NOTE;
    if (count) *count = !is_note;
    if (values && wanted && !is_note && type != DESCRIPTOR) memset(values, 0, type == INT64 ? 8 : 4);
    return 0;
}

int cublasSetMathMode(void *handle, int mode) { return note("math mode %d", mode), 0; }

/* Enough of protobuf to find an ONNX graph's inputs. */

typedef struct { const uint8_t *at, *end; uint64_t number; } Field;

static uint64_t varint(Field *message) {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
        value |= (uint64_t)(*message->at & 127) << shift;
        if (*message->at++ < 128) return value;
    }
}

/* Its `index`th field with this tag. `at` is null if there is none. */
static Field field(Field message, int tag, int index) {
    while (message.at < message.end) {
        uint64_t key = varint(&message), kind = key & 7, number = kind == 0 || kind == 2 ? varint(&message) : 0;
        Field found = {message.at, message.at + (kind == 2 ? number : kind == 1 ? 8 : kind == 5 ? 4 : 0), number};
        message.at = found.end;
        if (key >> 3 == tag && index-- == 0) return found;
    }
    return (Field){0};
}

static int says(Field text, const char *words) {
    return text.at && text.number == strlen(words) && !memcmp(text.at, words, text.number);
}

/* TensorRT 10. An object is a table of methods and a pointer to its implementation, which has a table too.
 * The numbers of the slots follow the order of the methods in NvInferImpl.h and NvOnnxParser.h. */

enum { SLOTS = 128, MOST = 64 };
typedef struct { int32_t rank; int64_t sizes[8]; } Dims;
typedef struct Object Object;
typedef struct {
    void **methods;
    char *name; Dims dims; int is_shape;           /* A tensor's. */
    Object *inputs[MOST]; int input_count;         /* A network's. */
    Object *network; int64_t nodes[MOST], node_count; /* A parser's. */
} Self;
struct Object { void **methods; Self *self; };

static Object *object(void) {
    Object *made = malloc(sizeof *made);
    made->self = calloc(1, sizeof(Self));
    made->methods = malloc(SLOTS * sizeof(void *));
    made->self->methods = malloc(SLOTS * sizeof(void *));
    for (int slot = 0; slot < SLOTS; slot++) made->methods[slot] = made->self->methods[slot] = zero;
    return made;
}

static const char *tensor_name(Self *self) { return self->name; }
static Dims tensor_dims(Self *self) { return self->dims; }
static int tensor_is_shape(Self *self) { return self->is_shape; }

static Object *tensor(Field graph, Field input) {
    Object *made = object();
    Self *self = made->self;
    self->methods[3] = tensor_name, self->methods[5] = tensor_dims, self->methods[21] = tensor_is_shape;
    Field name = field(input, 1, 0), shape = field(field(field(input, 2, 0), 1, 0), 2, 0), axis, node;
    self->name = strndup((const char *)name.at, name.number);
    while ((axis = field(shape, 1, self->dims.rank)).at)
        self->dims.sizes[self->dims.rank++] = field(axis, 1, 0).at ? (int64_t)field(axis, 1, 0).number : -1;
    for (int index = 0; (node = field(graph, 1, index)).at; index++)
        self->is_shape |= says(field(node, 4, 0), "Reshape") && says(field(node, 1, 1), self->name);
    return made;
}

static int parse(Self *parser, const uint8_t *model, size_t size) {
    Field graph = field((Field){model, model + size}, 7, 0), input;
    Self *network = parser->network->self;
    for (network->input_count = 0; (input = field(graph, 11, network->input_count)).at;)
        network->inputs[network->input_count++] = tensor(graph, input);
    for (parser->node_count = 0; field(graph, 1, parser->node_count).at; parser->node_count++)
        parser->nodes[parser->node_count] = parser->node_count;
    return 1;
}

static int64_t *parser_nodes(Self *self, int64_t subgraph, int64_t *count) {
    return *count = self->node_count, self->nodes;
}

/* A parser has no implementation behind it. It takes every node that it is shown, as one subgraph. */
Self *createNvOnnxParser_INTERNAL(Object *network) {
    Self *self = object()->self;
    self->network = network;
    self->methods[0] = self->methods[17] = self->methods[21] = parse;
    self->methods[18] = self->methods[19] = self->methods[22] = self->methods[23] = one;
    self->methods[20] = parser_nodes;
    return self;
}

static int network_input_count(Self *self) { return self->input_count; }
static Object *network_input(Self *self, int index) { return self->inputs[index]; }

static Object *network(void) {
    Object *made = object();
    made->self->methods[14] = network_input_count, made->self->methods[15] = network_input;
    return made;
}

static void set_flag(Self *self, int flag) { note("builder flag %d", flag); }

static Object *configuration(void) {
    Object *made = object();
    made->self->methods[11] = set_flag;
    return made;
}

static int set_dims(Self *self, const char *name, int bound, const Dims *dims) {
    return note("profile %s %d %ld", name, bound, dims->sizes[0]), 1;
}
static int set_values(Self *self, const char *name) { return note("profile of the values of %s", name), 1; }

static Object *profile(void) {
    Object *made = object();
    made->self->methods[2] = set_dims, made->self->methods[4] = made->self->methods[10] = set_values;
    return made;
}

Object *createInferBuilder_INTERNAL(void) {
    Object *made = object();
    void **methods = made->self->methods;
    methods[2] = one, methods[7] = configuration, methods[8] = network, methods[9] = profile;
    return made;
}

Object *createInferRuntime_INTERNAL(void) { return object(); }
Self *getPluginRegistry(void) { return object()->self; }
int getInferLibVersion(void) { return 101600; }
int initLibNvInferPlugins(void) { return note("standard plugins"), 1; }
