#include <stdio.h>
int main(void) { printf("rate %d\n", RATE); }
