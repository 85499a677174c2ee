/* A whole program in C99, on the shared library alone: quantize, multiply, check. */
#include <qkernels.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 3, K = 16 };

static void ok(qk_status status) {
  if (status != QK_OK) {
    fprintf(stderr, "%s: %s\n", qk_status_string(status), qk_last_error());
    exit(EXIT_FAILURE);
  }
}

int main(void) {
  /* Row i is i + 1 times -8..7, which four bits hold exactly. */
  float w[N][K];
  uint16_t x[K];
  for (int j = 0; j < K; ++j) {
    x[j] = 0x3c00; /* 1 in float16 */
    for (int i = 0; i < N; ++i) {
      w[i][j] = (float)((i + 1) * (j - 8));
    }
  }

  qk_context *context = NULL;
  ok(qk_create(NULL, &context));

  const qk_tensor floats = {
      .struct_size = sizeof floats, .dtype = QK_FLOAT32, .data = w, .rank = 2, .shape = {N, K}};
  const qk_quantize_args quantize = {
      .struct_size = sizeof quantize, .bits = 4, .weight = &floats, .group_size = QK_PER_CHANNEL};
  qk_weights *weights = NULL;
  ok(qk_quantize_weights(context, &quantize, NULL, &weights));

  float y[N];
  void *device_x = NULL;
  void *device_y = NULL;
  ok(qk_allocate(context, sizeof x, &device_x));
  ok(qk_allocate(context, sizeof y, &device_y));
  ok(qk_copy(context, device_x, x, sizeof x, NULL));

  const qk_gemm_args gemm = {.struct_size = sizeof gemm,
                             .x_type = QK_FLOAT16,
                             .y_type = QK_FLOAT32,
                             .m = 1,
                             .x = device_x,
                             .y = device_y};
  ok(qk_gemm(weights, &gemm, NULL));
  ok(qk_copy(context, y, device_y, sizeof y, NULL));
  ok(qk_synchronize(context, NULL));

  ok(qk_free(context, device_x));
  ok(qk_free(context, device_y));
  ok(qk_destroy_weights(weights));
  ok(qk_destroy(context));

  printf("y = %g %g %g\n", y[0], y[1], y[2]);
  return y[0] == -8 && y[1] == -16 && y[2] == -24 ? EXIT_SUCCESS : EXIT_FAILURE;
}
