# mpicc knows where the site's MPI is; mkoctfile knows where its Octave is, and cannot quote TMPDIR.
# Without nodelete, Octave unloads Open MPI 5 before its exit handlers run, and crashes.
blur_mpi.mex: blur_mpi.c
	TMPDIR=. CC=mpicc CXX=mpicc CXXLD=mpicc mkoctfile --mex -o $@ $< -ldl -Wl,-z,nodelete
