/* Finds the library at run time, as a program does that must start without it. The header gives
 * only types and constants; nothing links to the library.
 *
 *   cc -std=c99 plugin_host.c $(pkg-config --cflags qkernels) -ldl -o plugin_host
 *   ./plugin_host [path/to/libqkernels.so.1] */

#include <dlfcn.h>
#include <qkernels.h>
#include <stdio.h>
#include <stdlib.h>

#define EACH_CALL(DO) \
  DO(version) DO(last_error) DO(create) DO(destroy) DO(pack_weights) DO(destroy_weights) DO(gemm)

static struct {
#define DECLARE(name) __typeof__(qk_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
  EACH_CALL(DECLARE)
} qk;

static void require(int condition, const char *complaint) {
  if (!condition) {
    fprintf(stderr, "plugin_host: %s\n", complaint);
    exit(EXIT_FAILURE);
  }
}

static void *found(void *result) {
  require(result != NULL, dlerror());
  return result;
}

static void check(qk_status status) { require(status == QK_OK, qk.last_error()); }

static void load(const char *path) {
  void *library = found(dlopen(path, RTLD_NOW | RTLD_LOCAL));
  /* ISO C has no cast from void * to a function pointer; POSIX allows this assignment. */
#define FIND(name) *(void **)&qk.name = found(dlsym(library, "qk_" #name));
  EACH_CALL(FIND)
  require(qk.version() / 10000 == QK_VERSION_MAJOR, "the library has another major version");
}

/* W = scale * (code - 8), which is {{0, 1, 2, 3}, {-4, -2, 0, 3}}. */
static qk_weights *pack(qk_context *context) {
  uint8_t codes[2][4] = {{8, 9, 10, 11}, {0, 4, 8, 14}};
  float scales[2][1] = {{1}, {0.5F}};
  const qk_tensor tensors[] = {{sizeof(qk_tensor), QK_UINT8, "codes", codes, 2, {2, 4}, {0}},
                               {sizeof(qk_tensor), QK_FLOAT32, "scales", scales, 2, {2, 1}, {0}}};
  const qk_part part = {.struct_size = sizeof part, .tensors = tensors, .tensor_count = 2};
  const qk_pack_args args = {.struct_size = sizeof args,
                             .layout = QK_LAYOUT_PLAIN,
                             .parts = &part,
                             .part_count = 1,
                             .bits = 4};
  qk_weights *weights;
  check(qk.pack_weights(context, &args, NULL, &weights));
  return weights;
}

int main(int argc, char **argv) {
  load(argc > 1 ? argv[1] : "libqkernels.so.1");

  /* On the CPU, products take ordinary memory and are complete when they return. */
  const qk_context_options options = {.struct_size = sizeof options, .device_type = QK_DEVICE_CPU};
  qk_context *context;
  check(qk.create(&options, &context));
  qk_weights *weights = pack(context);

  const uint16_t x[4] = {0x3c00, 0x4000, 0x4200, 0x4400}; /* 1, 2, 3 and 4 in float16 */
  float y[2];
  const qk_gemm_args args = {.struct_size = sizeof args,
                             .x_type = QK_FLOAT16,
                             .y_type = QK_FLOAT32,
                             .m = 1,
                             .x = x,
                             .y = y};
  check(qk.gemm(weights, &args, NULL));
  printf("y = %g %g\n", y[0], y[1]);
  require(y[0] == 20 && y[1] == 4, "y should be 20 4");

  check(qk.destroy_weights(weights));
  check(qk.destroy(context));
  return EXIT_SUCCESS;
}
