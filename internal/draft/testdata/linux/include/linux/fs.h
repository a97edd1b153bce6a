struct file_id { __u64 inode; };
