module qkernels

go 1.22
