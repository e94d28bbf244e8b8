script: finetune.py
args: [--max_steps, 60, --save_steps, 20, --logging_steps, 20, --learning_rate, 2e-3,
       --per_device_train_batch_size, 4, --output_dir, out]
resume-args: --resume_from_checkpoint {checkpoint}
then: python ask.py adapter 'What is a spot machine?' | tee answers.txt
