/* Quantizes a float matrix to 4 bits, multiplies by it, and tells how far that moved the result.
 * It runs on the GPU if there is one, and needs no CUDA header or library.
 *
 *   cc -std=c99 quantize.c $(pkg-config --cflags --libs qkernels) -lm -o quantize */

#include <math.h>
#include <qkernels.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 256, K = 1024 };

static void check(qk_status status) {
  if (status != QK_OK) {
    fprintf(stderr, "quantize: %s\n", qk_last_error());
    exit(EXIT_FAILURE);
  }
}

/* Eighths from -1 to 1 have so few digits that bfloat16, the upper half of a float, holds them. */
static uint16_t to_bfloat16(float eighths) {
  uint32_t bits;
  memcpy(&bits, &eighths, sizeof bits);
  return (uint16_t)(bits >> 16);
}

static qk_weights *quantize(qk_context *context, float w[N][K]) {
  qk_tensor tensor = {.struct_size = sizeof tensor, .dtype = QK_FLOAT32, .rank = 2};
  tensor.data = w;
  tensor.shape[0] = N;
  tensor.shape[1] = K;
  qk_quantize_args args = {
      .struct_size = sizeof args, .weight = &tensor, .bits = 4, .group_size = 128};
  qk_weights *weights;
  check(qk_quantize_weights(context, &args, NULL, &weights));
  return weights;
}

/* A product reads and writes the device's memory, so x goes there and y comes back. */
static void multiply(qk_context *context, const qk_weights *weights, const float x[K], float y[N]) {
  uint16_t narrow_x[K];
  for (int j = 0; j < K; ++j) {
    narrow_x[j] = to_bfloat16(x[j]);
  }
  void *input, *output;
  check(qk_allocate(context, sizeof narrow_x, &input));
  check(qk_allocate(context, sizeof(float[N]), &output));

  qk_gemm_args args = {.struct_size = sizeof args, .m = 1, .x = input, .y = output};
  args.x_type = QK_BFLOAT16;
  args.y_type = QK_FLOAT32;
  check(qk_copy(context, input, narrow_x, sizeof narrow_x, NULL));
  check(qk_gemm(weights, &args, NULL));
  check(qk_copy(context, y, output, sizeof(float[N]), NULL));
  check(qk_synchronize(context, NULL));

  check(qk_free(context, output));
  check(qk_free(context, input));
}

static double relative_error(float w[N][K], const float x[K], const float y[N]) {
  double error = 0, norm = 0;
  for (int i = 0; i < N; ++i) {
    double exact = 0;
    for (int j = 0; j < K; ++j) {
      exact += (double)w[i][j] * x[j];
    }
    error = hypot(error, y[i] - exact);
    norm = hypot(norm, exact);
  }
  return error / norm;
}

int main(void) {
  static float w[N][K], x[K], y[N];
  for (int j = 0; j < K; ++j) {
    x[j] = (float)(rand() % 17 - 8) / 8;
    for (int i = 0; i < N; ++i) {
      w[i][j] = (float)(rand() % 2001 - 1000) / 1000;
    }
  }

  qk_context *context;
  check(qk_create(NULL, &context));
  qk_context_info info = {.struct_size = sizeof info};
  check(qk_get_context_info(context, &info));

  qk_weights *weights = quantize(context, w);
  multiply(context, weights, x, y);
  const double error = relative_error(w, x, y);
  printf("%s: 4 bits moved the product by %.1f%%\n", info.device_name, 100 * error);

  check(qk_destroy_weights(weights));
  check(qk_destroy(context));
  /* Rounding evenly spread values to 16 levels should cost about one part in 16. */
  return error < 0.1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
