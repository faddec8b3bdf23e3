cmake_minimum_required(VERSION 3.16)
project(all_reduce C)

find_package(cclkit 0.1 REQUIRED)
add_executable(all_reduce all_reduce.c)
target_link_libraries(all_reduce PRIVATE cclkit::cclkit)
