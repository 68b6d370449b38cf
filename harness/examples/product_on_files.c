/* A program that only reads and writes files, as a simulator would: the product of all of a u8 tensor.
 *     cc -O2 product_on_files.c -o product_on_files
 *     opdiff fuzz --backend exec:./product_on_files --op reduce_prod --dtype u8 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 2 || chdir(argv[1]) != 0) return 1;

    char line[256];
    int is_product = 0, is_u8 = 0, lists_axes = 0;
    FILE *attrs = fopen("attrs.txt", "r");
    while (fgets(line, sizeof line, attrs)) {
        is_product |= strcmp(line, "op reduce_prod\n") == 0;
        is_u8 |= strcmp(line, "input0.dtype u8\n") == 0;
        lists_axes |= strncmp(line, "axes", 4) == 0;
    }
    if (!is_product || !is_u8 || lists_axes) return fputs("169999 only all of a u8 tensor", fopen("status.txt", "w")) < 0;

    unsigned char product = 1;
    FILE *input = fopen("input0.bin", "rb");
    for (int factor; (factor = fgetc(input)) != EOF;) product *= factor;
    return fputc(product, fopen("output0.bin", "wb")) == EOF;
}
