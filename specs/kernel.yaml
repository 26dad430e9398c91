description: A kernel runs, and every element of its result is right.

build:
  saxpy:
    sources: [programs/saxpy.cpp]
    requires: {hardware: true}

tests:
  - name: saxpy
    tags: [kernel, compiled]
    each: device
    run: saxpy
    expect:
      stdout: 1000003 elements are right
