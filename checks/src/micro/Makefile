# Built once a campaign, so that configurations run the same binaries. The flags ignore the
# environment, and leave out debugging information (it holds paths) and -march=native (the login
# node's CPU need not be the compute nodes'). A configuration with modules or variables has a build
# of its own, and its flags arrive as MORE_FLAGS.
MPICC ?= mpicc
FLAGS := -std=gnu11 -O2 -Wall -Wextra -D_GNU_SOURCE -pthread $(MORE_FLAGS)
HEADERS := timed.h pages.h

# $(call accepted,FLAGS) is FLAGS where the compiler takes them, else nothing.
accepted = $(shell $(CC) -Werror $(1) -fsyntax-only -x c /dev/null 2>/dev/null && echo $(1))
# Some compilers turn on control-flow protection, which GCC cannot combine with retpolines.
BRANCH_FLAGS = $(call accepted,-fcf-protection=none)
RETPOLINE_FLAGS = $(or $(call accepted,-mindirect-branch=thunk -DRETPOLINE), \
                       $(call accepted,-mretpoline -DRETPOLINE))

.PHONY: all cpu tlb_flush indirect_branch
all: cpu syscall syscall_files working_set tlb_flush context_switch page_fault
all: indirect_branch gather
cpu: cpu_integer cpu_float cpu_encryption cpu_nbody
tlb_flush: tlb_flush_timed tlb_flush_trials
indirect_branch: indirect_branch_plain indirect_branch_retpoline
tlb_flush_timed tlb_flush_trials: flushes.h

%: %.c $(HEADERS)
	$(CC) $(FLAGS) -o $@ $< -lm

indirect_branch_plain: indirect_branch.c $(HEADERS)
	$(CC) $(FLAGS) $(BRANCH_FLAGS) -o $@ $<

indirect_branch_retpoline: indirect_branch.c $(HEADERS)
	$(CC) $(FLAGS) $(BRANCH_FLAGS) $(RETPOLINE_FLAGS) -o $@ $<

mpi: mpi.c $(HEADERS)
	$(MPICC) $(FLAGS) -o $@ $<
