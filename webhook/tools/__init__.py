"""The pure logic of the commands that do not route: doctor, setup, slurm and capacity."""
