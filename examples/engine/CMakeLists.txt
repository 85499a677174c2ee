cmake_minimum_required(VERSION 3.25)
project(engine LANGUAGES CXX)

find_package(qkernels 1.0 REQUIRED)
find_package(CUDAToolkit REQUIRED)

add_executable(engine engine.cpp)
target_compile_features(engine PRIVATE cxx_std_20)
target_link_libraries(engine PRIVATE qkernels::qkernels CUDA::cudart_static)
