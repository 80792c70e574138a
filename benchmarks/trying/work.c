/* Programs whose true slowdown is known.
 *
 *   work steady STEPS      does STEPS * WORK / 100 steps, where WORK is a variable that defaults to 100
 *   work unsteady STEPS    does up to 40% more: half of that varies by run, and half in spells of 0.7 s
 *   work stores STEPS      stores and loads through computed indices, which SSBD slows
 *   work ssbd PROGRAM...   switches SSBD on and becomes the program; `plain` only becomes it
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static double share(uint64_t seed)
{
    for (int round = 0; round < 3; round++)
        seed = (seed ^ seed >> 31) * 0x9e3779b97f4a7c15u;
    return (double)(seed >> 11) / (1ull << 53);
}

int main(int argc, char **argv)
{
    static volatile uint32_t table[1024];
    uint64_t value = 1;

    if (argc < 3)
        return 2;
    if (!strcmp(argv[1], "ssbd") &&
        prctl(PR_SET_SPECULATION_CTRL, PR_SPEC_STORE_BYPASS, PR_SPEC_DISABLE, 0, 0))
        return 3;
    if (!strcmp(argv[1], "ssbd") || !strcmp(argv[1], "plain"))
        return execv(argv[2], argv + 2);

    double steps = atof(argv[2]) * (getenv("WORK") ? atof(getenv("WORK")) : 100) / 100;
    if (!strcmp(argv[1], "unsteady")) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        uint64_t spell = (now.tv_sec * 1000 + now.tv_nsec / 1000000) / 700;
        steps *= 1 + 0.2 * share(spell) + 0.2 * share(now.tv_nsec);
    }
    if (!strcmp(argv[1], "stores"))
        for (uint64_t step = steps; step; step--) {
            table[table[step % 1024] % 1024] = step * 7;
            value += table[step * 13 % 1024];
        }
    else
        for (uint64_t step = steps; step; step--)
            value = value * 6364136223846793005u + (value >> 29);
    table[0] = value;
    return 0;
}
