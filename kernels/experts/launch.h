// The kernels around the two grouped products of a mixture of experts:
//
//   ids -sort-> a row for each choice, and the products' sweeps
//   x   -sort, or stage-> rows in that order -up-> h (-stage->) -down-> outputs -combine-> y
//
// Where up would read each row only a few times, it gathers them from x itself.
// The short path, for a few tokens, sorts nothing: choice c keeps row c, and up reads x in place.
//
// Every kernel lets the next one start only after its own wait. So any but the first two may read
// the routing before theirs.
#pragma once

#include <cstdint>

#include "kernels/divisor.h"
#include "kernels/gemm/routes.h"
#include "kernels/kernel.h"
#include "lib/core/experts/mixture.h"

namespace qk::cuda::experts {

inline constexpr int kSortThreads = kMaxExperts;
inline constexpr int kMaxChoices = 1 << 16;  // of a launch: each CTA of the sort reads all the ids
inline constexpr int kRowThreads = 128;      // of a CTA that stages or combines
inline constexpr int kThreadColumns = 8;     // the rows of the workspace are padded to these

// Where a choice has its row of h and of the outputs.
struct Rows {
  int32_t *of_choice = nullptr;  // null on the short path

  // Or kSkipped.
  [[nodiscard]] QK_HOST_DEVICE int at(const Routing &routing, int choice) const {
    if (of_choice != nullptr) {
      return of_choice[choice];
    }
    return routing.expert_of(choice) == kSkipped ? kSkipped : choice;
  }
};

// The sweeps of one product, as Routes reads them.
struct SweepTable {
  Sweep *sweeps = nullptr;
  int pieces = 0;
  Divisor piece_rows{1};

  [[nodiscard]] QK_HOST_DEVICE int pieces_of(int rows) const {
    return static_cast<int>((rows + piece_rows.value() - 1) / piece_rows);
  }

  QK_HOST_DEVICE void write(int expert, int first_row, int rows, int first_piece) const {
    const auto most_rows = static_cast<int>(Sweep::kMaxRows / piece_rows * piece_rows.value());
    for (int done = 0; done < rows; done += most_rows) {
      const int own_rows = rows - done < most_rows ? rows - done : most_rows;
      const int own_pieces = pieces_of(own_rows);
      const int size =
          Sweep::piece_rows_for(own_rows, own_pieces, static_cast<int>(piece_rows.value()));
      const Sweep sweep{first_row + done,
                        first_piece,
                        static_cast<int16_t>(own_rows),
                        static_cast<int16_t>(own_pieces),
                        static_cast<int16_t>(size),
                        static_cast<int16_t>(expert)};
      for (int piece = 0; piece < sweep.pieces; ++piece) {
        sweeps[first_piece++] = sweep;
      }
    }
  }

  QK_HOST_DEVICE void write_empty(int piece) const { sweeps[piece] = {0, piece, 0, 1, 0, 0}; }
};

// A CTA takes cta_tokens, which have no more choices than it has threads.
struct SortArgs {
  MoeCall call;
  int cta_tokens;
  int x_rows;  // that the products read for each choice: kTermRows, or 1
  Rows rows;
  SweepTable up;
  SweepTable down;
  Matrix sorted;       // where to copy aligned rows of 16-bit x; null data if that is not wanted
  int32_t *tokens;     // of each row, for an up that gathers x itself; or null
  Divisor row_pieces;  // of kThreadColumns
};
Kernel<SortArgs> sort_kernel();

// For what the sort cannot copy, and for an h that down cannot read as it lies. The grid is
// (choices, a thread for each kThreadColumns).
struct StageArgs {
  Routing routing;
  Rows rows;
  Matrix from;
  int top_k;                  // if `from` is x; 0 if it has been sorted
  Matrix factors;             // [choices, 1], or null data
  const int32_t *column_map;  // the first expert's, or null
  int64_t map_stride;
  Matrix staged;  // as the staging of a dense product leaves it
};
Kernel<StageArgs> stage_kernel();

// It also reports faults. The grid is (rows of y, a thread for each kThreadColumns).
struct CombineArgs {
  MoeCall call;  // without weights that have been applied already
  Rows rows;
  Matrix outputs;
  bool in_pieces;  // y and the addend have the outputs' type, and aligned rows
};
Kernel<CombineArgs> combine_kernel(DType outputs_type);

}  // namespace qk::cuda::experts
