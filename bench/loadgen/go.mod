module loadgen

go 1.27
