// What lies between the products, for one token. Each loop is written once for both devices, to be
// read and not to be fast.
#pragma once

#include <cmath>

#include "device.h"

// In device memory, so that one graph serves every step.
struct Input {
  int32_t token;
  int32_t position;
};

inline ANYWHERE float dot(const float *a, const float *b, int64_t count) {
  float sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    sum += a[i] * b[i];
  }
  return sum;
}

// y = W * x + bias + addend, for a matrix that the folder has left in floats. The last two may be
// null.
inline void multiply(const Device &device, const float *w, int64_t n, int64_t k, const float *x,
                     const float *bias, const float *addend, float *y) {
  device.for_each(n, [=] ANYWHERE(int64_t i) {
    y[i] = dot(w + i * k, x, k) + (bias != nullptr ? bias[i] : 0) +
           (addend != nullptr ? addend[i] : 0);
  });
}

inline void copy_row(const Device &device, const float *w, int64_t k, const int32_t *row,
                     float *y) {
  device.for_each(k, [=] ANYWHERE(int64_t i) { y[i] = w[*row * k + i]; });
}

inline void rms_norm(const Device &device, const float *x, const float *gain, int64_t width,
                     float epsilon, float *y) {
  constexpr int64_t kLanes = 32;  // each finds the whole sum, and then scales its share
  device.for_each(kLanes, [=] ANYWHERE(int64_t lane) {
    const float scale = 1 / sqrtf(dot(x, x, width) / static_cast<float>(width) + epsilon);
    for (int64_t i = lane; i < width; i += kLanes) {
      y[i] = x[i] * scale * gain[i];
    }
  });
}

// `gate` is followed by `up`, and becomes silu(gate) * up.
inline void swiglu(const Device &device, float *gate, int64_t width) {
  device.for_each(width, [=] ANYWHERE(int64_t i) {
    gate[i] = gate[i] / (1 + expf(-gate[i])) * gate[width + i];
  });
}

struct Attention {
  int64_t heads, kv_heads, head_dim, positions;
  bool rotates_neighbours;
  const Input *input;
  const float *frequencies;  // [head_dim / 2]
  float *qkv;                // [heads + 2 * kv_heads, head_dim]
  float *cache;              // [positions, 2 * kv_heads, head_dim]: keys, then values
  float *scores;             // [heads, positions]
  float *y;                  // [heads, head_dim]

  // Query heads share key and value heads in equal groups.
  [[nodiscard]] ANYWHERE const float *key(int64_t position, int64_t head) const {
    return cache + (position * 2 * kv_heads + head / (heads / kv_heads)) * head_dim;
  }
  [[nodiscard]] ANYWHERE const float *value(int64_t position, int64_t head) const {
    return key(position, head) + kv_heads * head_dim;
  }
};

inline void attend(const Device &device, Attention a) {
  const int64_t half = a.head_dim / 2;
  device.for_each((a.heads + a.kv_heads) * half, [=] ANYWHERE(int64_t i) {  // the rotary embedding
    float *pair = a.qkv + i / half * a.head_dim + i % half * (a.rotates_neighbours ? 2 : 1);
    float &second = pair[a.rotates_neighbours ? 1 : half];
    const float angle = static_cast<float>(a.input->position) * a.frequencies[i % half];
    const float first = pair[0];
    pair[0] = first * cosf(angle) - second * sinf(angle);
    second = first * sinf(angle) + second * cosf(angle);
  });
  const int64_t cached = 2 * a.kv_heads * a.head_dim;
  device.for_each(cached, [=] ANYWHERE(int64_t i) {
    a.cache[a.input->position * cached + i] = a.qkv[a.heads * a.head_dim + i];
  });
  device.for_each(a.heads * a.positions, [=] ANYWHERE(int64_t i) {
    const int64_t head = i / a.positions;
    if (const int64_t past = i % a.positions; past <= a.input->position) {
      a.scores[i] = dot(a.qkv + head * a.head_dim, a.key(past, head), a.head_dim) /
                    sqrtf(static_cast<float>(a.head_dim));
    }
  });
  device.for_each(a.heads * a.head_dim, [=] ANYWHERE(int64_t i) {  // softmax(scores) * values
    const int64_t head = i / a.head_dim;
    const float *scores = a.scores + head * a.positions;
    float largest = scores[0];
    for (int64_t past = 1; past <= a.input->position; ++past) {
      largest = fmaxf(largest, scores[past]);
    }
    float sum = 0;
    float total = 0;
    for (int64_t past = 0; past <= a.input->position; ++past) {
      const float share = expf(scores[past] - largest);
      sum += share * a.value(past, head)[i % a.head_dim];
      total += share;
    }
    a.y[i] = sum / total;
  });
}
