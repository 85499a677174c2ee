# Formats that only the suite has. They show that a format needs no more than its files and a line.
qk_format(Uneven4 tests/formats/uneven.h tests/formats/uneven.cuh)
