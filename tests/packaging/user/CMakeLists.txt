cmake_minimum_required(VERSION 4.4)
project(user CXX)
set(CMAKE_CXX_STANDARD 14)

find_package(rote 0.1 REQUIRED OPTIONAL_COMPONENTS distributed)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE rote::rote)

if(rote_distributed_FOUND)
  add_executable(ranks ranks.cpp)
  target_link_libraries(ranks PRIVATE rote::distributed)
endif()

add_executable(unrelated_target unrelated_target.c++)
