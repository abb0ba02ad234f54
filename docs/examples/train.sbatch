#!/bin/bash
#SBATCH --nodes=1
#SBATCH --gres=gpu:2
# Before the queue:  dsdoctor check --script train.sbatch && sbatch train.sbatch
# Load modules and activate the environment here. The check below then sees what the job gets.
launch=(deepspeed --num_gpus 2 train.py --deepspeed_config ds.json)
dsdoctor check -- "${launch[@]}" || exit
"${launch[@]}"
