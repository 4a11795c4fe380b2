"""What a library does with bad calls, and as a part of another program."""

import platform
import shutil
import subprocess

import numpy as np
import pytest

import viewstack as vs
from tests.support import native, updates
from tests.support.native import LIBRARIES, STRICT, driving

pytestmark = native.needs_linux

H, W = vs.dim("H", max=2**62), vs.dim("W", min=4, multiple_of=2)
CHECK = """
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
"""


def blur(x):
    rows = x[:-2] + x[1:-1] + x[2:]
    return rows - rows.max()


def run_c(folder, source, *arguments, runner=()):
    (folder / "main.c").write_text(CHECK + source)
    subprocess.run(["cc", "-std=c99", *STRICT, "main.c", *arguments, *LIBRARIES, "-o", "main"], cwd=folder, check=True)
    return subprocess.check_output([*runner, "./main"], cwd=folder, text=True, timeout=600)


@pytest.fixture(scope="module")
def blurring(tmp_path_factory):
    with driving([vs.export(blur, vs.Input((H, W)))], tmp_path_factory.mktemp("blur")) as driver:
        yield driver


@pytest.mark.parametrize(
    ("height", "width", "message"),
    [
        (0, 4, "needs 1 <= H <= "),
        (-(2**62), 4, "needs 1 <= H <= "),
        (2**62 + 1, 4, "needs 1 <= H <= "),
        (5, 2, "needs W >= 4, a multiple of 2"),
        (5, 7, "needs W >= 4, a multiple of 2"),
        (1, 4, "max(H - 2, 0) >= 1"),
        (-(2**63), 4, "overflow"),
        (2**32, 2**32, "overflow"),
        (2**62, 4, "overflow"),
        (2**30, 2**31, "overflow"),
        (3, 2**63 - 2, "overflow"),
    ],
)
def test_bad_sizes_touch_nothing(blurring, height, width, message):
    reply = blurring.call(0, {"H": height, "W": width}, [np.zeros(0, "f4")] * 2)
    assert reply.status == reply.shapes_status != 0
    assert message in reply.message


def test_each_allocation_and_thread_may_fail(tmp_path, rng):
    def function(x):
        y = np.exp(np.pad(x, 1, "edge"))
        return (y - y.mean())[2:] + y[:-2], y.T @ y[:, :40]

    program, x = vs.export(function, vs.Input((H, W))), rng.random((1500, 900), np.float32)
    expected, messages = program(x), []
    with driving([program], tmp_path) as driver:
        # More threads need a new job, so each call allocates all that it needs.
        for failure in range(1, 12):
            reply = driver.call(0, {"H": 1500, "W": 900}, [x, *map(np.zeros_like, expected)], 1 + failure, failure)
            assert reply.status or all(map(native.same_bits, reply.arrays[1:], expected))
            messages += [] if reply.spared else [reply.message]
        assert driver.check(0, {"H": 1500, "W": 900}, [x], threads=2)
    assert messages[:2] == ["memory could not be allocated"] * 2
    assert set(messages) == {"memory could not be allocated", "success"}


def test_a_bad_index_is_a_status_and_the_next_call_is_right(tmp_path):
    cache, values = np.ones((2, 9, 20), "f4"), np.ones((2, 20), "f4")
    with driving([updates.recorded(updates.two_layers)], tmp_path) as driver:
        for index in (9, -10, 2**62):
            reply = driver.call(0, {"length": 9, "count": 2}, [cache, np.array([0, index]), values, values], 2)
            assert reply.message == "an index is outside its table"
            assert driver.check(0, {"length": 9, "count": 2}, [cache, np.array([0, 8]), values], 2)


def test_null_and_overlapping_arrays(tmp_path):
    vs.export(lambda x, y: (x[::-1] + y, x * 2), *[vs.Input(vs.dim("n", min=0))] * 2).build(tmp_path, "pair")
    updates.recorded(updates.two_layers).build(tmp_path, "step")
    source = """
    #include "pair.h"
    #include "step.h"
    int main(void) {
        static float a[400];
        int64_t index = 0;
        assert(pair(8, a, a, a + 8, a + 16, 1) == pair_STATUS_OK);
        assert(pair(8, a, a, a + 7, a + 16, 1) == pair_STATUS_OVERLAP);
        assert(pair(8, a + 23, a, a + 8, a + 16, 1) == pair_STATUS_OVERLAP);
        assert(pair(8, a, a, a + 8, a + 15, 1) == pair_STATUS_OVERLAP);
        assert(pair(8, a, NULL, a + 8, a + 16, 1) == pair_STATUS_NULL);
        assert(pair(8, a, a, a + 8, NULL, 1) == pair_STATUS_NULL);
        assert(pair(0, NULL, NULL, NULL, NULL, -5) == pair_STATUS_OK);
        assert(pair(8, a, a, a + 8, a + 16, 2147483647) == pair_STATUS_OK);
        assert(pair_shapes(8, NULL, &index) == pair_STATUS_OK && index == 8);
        index = 0;
        assert(step(1, 2, a, &index, a + 80, a + 100, 1) == step_STATUS_OK);
        assert(step(1, 2, a, &index, a + 79, a + 100, 1) == step_STATUS_OVERLAP);
        printf("%s; %s", pair_error(-1), pair_error(pair_STATUS_OVERLAP));
        return 0;
    }
    """
    printed = run_c(tmp_path, source, "pair.o", "step.o")
    assert printed == "not a status of this library; an array that is written overlaps another"


def test_threads_and_forks_share_a_library_and_its_state(tmp_path):
    vs.export(blur, vs.Input((H, W))).build(tmp_path, "blur")
    counter = updates.recorded(
        lambda cache, _, values: (cache + 1, cache[0, :1] + values), np.zeros((2, 500, 20), "f4")
    )
    counter.build(tmp_path, "tick")
    source = """
    #include "blur.h"
    #include "tick.h"
    enum { H = 400, W = 600, CALLERS = 6, CALLS = 40 };
    static float image[H * W], expected[H * W], zeros[20];
    static void *call(void *number) {
        float *found = malloc(sizeof image), count[20];
        int64_t index = 0;
        for (int k = 0; k < CALLS; k++) {
            memset(found, 1, sizeof image);
            assert(blur(H, W, image, found, (int)(intptr_t)number % 4) == 0);
            assert(memcmp(found, expected, sizeof(float) * (H - 2) * W) == 0);
            assert(tick(1, &index, zeros, count, 2) == 0);
            if (k % 10 == 0) usleep(20000);
        }
        free(found);
        return NULL;
    }
    int main(void) {
        pthread_t callers[CALLERS];
        float count[20];
        int64_t index = 0;
        for (int k = 0; k < H * W; k++) image[k] = (float)(rand() % 100);
        assert(blur(H, W, image, expected, 1) == 0);
        for (intptr_t k = 0; k < CALLERS; k++) assert(pthread_create(callers + k, NULL, call, (void *)k) == 0);
        for (int k = 0, status; k < 4; k++) {
            if (fork() == 0) exit(call((void *)3) != NULL);
            assert(wait(&status) > 0 && status == 0);
        }
        for (int k = 0; k < CALLERS; k++) pthread_join(callers[k], NULL);
        assert(tick(1, &index, zeros, count, 1) == 0 && count[19] == CALLERS * CALLS);
        return 0;
    }
    """
    run_c(tmp_path, source, "blur.o", "tick.o")


def test_an_exit_does_not_wait_for_helpers_that_another_thread_keeps_busy(tmp_path):
    vs.export(blur, vs.Input((H, W))).build(tmp_path, "blur")
    source = """
    #include "blur.h"
    static float image[400 * 600], found[400 * 600];
    static void *call(void *nothing) {
        while (blur(400, 600, image, found, 2) == 0) usleep(200);
        return nothing;
    }
    int main(void) {
        for (int k = 0, status; k < 30; k++) {
            if (fork() == 0) {
                pthread_t caller;
                alarm(60);
                assert(pthread_create(&caller, NULL, call, NULL) == 0);
                usleep(20000);
                exit(0);
            }
            assert(wait(&status) > 0 && status == 0);
        }
        return 0;
    }
    """
    run_c(tmp_path, source, "blur.o")


def test_two_programs_make_a_shared_library_that_can_be_unloaded(tmp_path):
    for name, scale in (("twice", 2), ("thrice", 3)):
        weights = np.eye(64, dtype="f4") * scale
        vs.export(lambda x, weights=weights: x @ weights, vs.Input((H, 64))).build(tmp_path, name)
    strict = "-Wl,--fatal-warnings,--no-undefined,-z,text"
    subprocess.run(
        ["cc", "-shared", strict, "twice.o", "thrice.o", *LIBRARIES, "-o", "both.so"], cwd=tmp_path, check=True
    )
    listed = subprocess.check_output(["nm", "-g", "--defined-only", "twice.o"], cwd=tmp_path, text=True)
    assert listed.split()[2::3] == ["twice", "twice_error", "twice_shapes"]
    source = """
    #include <stdint.h>
    static float x[9000 * 64], y[9000 * 64];
    int main(void) {
        x[70] = 5;
        for (int k = 0; k < 20; k++) {
            void *library = dlopen("./both.so", RTLD_NOW), *found = dlsym(library, k % 2 ? "thrice" : "twice");
            int (*run)(int64_t, const float *, float *, int);
            memcpy(&run, &found, sizeof run);
            assert(run(9000, x, y, 3) == 0 && y[70] == 5 * (2 + k % 2));
            assert(dlclose(library) == 0 && !dlopen("./both.so", RTLD_NOW | RTLD_NOLOAD));
        }
        usleep(50000);
        if (fork() == 0) return 0;
        int status;
        return wait(&status) < 0 || status;
    }
    """
    run_c(tmp_path, source, "-ldl")


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="emulates older x86")
@pytest.mark.parametrize(
    ("cpu", "emulated", "runs"),
    [
        ("x86-64-v3", "qemu64", False),
        ("x86-64-v3", "IvyBridge", False),
        ("x86-64-v3", "Haswell,-xsave", False),
        ("x86-64-v3", "Haswell,-fma", False),
        ("x86-64-v3", "Haswell", True),
        ("x86-64-v4", "Haswell", False),
        (None, "qemu64", False),
    ],
)
def test_a_processor_without_the_instructions_is_a_status(cpu, emulated, runs, tmp_path):
    vs.export(lambda x: x * 2 + 1, vs.Input(vs.dim("n"))).build(tmp_path, "line", cpu=cpu)
    source = """
    #include "line.h"
    int main(void) {
        float x[99] = {3}, y[99] = {0};
        int64_t shape;
        assert(line_shapes(99, &shape) == 0 && shape == 99);
        const char *message = line_error(line(99, x, y, 2));
        printf("%g %s", y[0], message);
        return 0;
    }
    """
    printed = run_c(tmp_path, source, "line.o", runner=["qemu-x86_64", "-cpu", emulated])
    assert printed.startswith("7 success" if runs else "0 this processor lacks instructions of")
