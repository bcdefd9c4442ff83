//! A disk that never answers, as a dead network disk does.

/// From now on, the calling thread waits for good when it opens a file, and only `SIGKILL` ends the wait.
///
/// A seccomp filter hands each such call to a child process, which takes it and gives no answer.
pub fn hang_on_open() {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_openat as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize), 0);
        let listener = libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program);
        assert!(listener >= 0, "{}", std::io::Error::last_os_error());
        // The raw call runs no handlers of `fork`.
        if libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) == 0 {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as usize);
            loop {
                let mut call: libc::seccomp_notif = std::mem::zeroed();
                libc::ioctl(listener as i32, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call);
            }
        }
    }
}
