#include <catch2/catch_session.hpp>

#include "tests/support/backends.h"

int main(int argc, char **argv) {
  Catch::Session session;
  qk::test::register_backend_tests();
  return session.run(argc, argv);
}
