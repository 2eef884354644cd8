//go:build linux

package agent

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// plumbing makes the files between the agent and one program. After the first error it makes no more.
type plumbing struct {
	// theirs are the program's descriptors, in the order in which they were made.
	ours, theirs []*os.File
	err          error
}

// input returns the agent's end of a pipe that the program reads.
func (p *plumbing) input(who account) *os.File { return p.pipe(who, 1) }

// output returns the agent's end of a pipe that the program writes.
func (p *plumbing) output(who account) *os.File { return p.pipe(who, 0) }

func (p *plumbing) pipe(who account, ourEnd int) *os.File {
	var ends [2]int
	if p.err == nil {
		// Only its owner can open it again, as in `echo >/dev/stderr`.
		p.err = who.do(func() error { return syscall.Pipe2(ends[:], syscall.O_CLOEXEC) })
	}
	if p.err != nil {
		return nil
	}
	return p.keep(ends[ourEnd], ends[1-ourEnd])
}

func (p *plumbing) keep(ours, theirs int) *os.File {
	p.err = syscall.SetNonblock(ours, true)
	file := os.NewFile(uintptr(ours), "the program's input or output")
	p.ours, p.theirs = append(p.ours, file), append(p.theirs, os.NewFile(uintptr(theirs), ""))
	return file
}

func (p *plumbing) noInput() {
	if p.err == nil {
		var null *os.File
		null, p.err = os.Open(os.DevNull)
		p.theirs = append(p.theirs, null)
	}
}

// terminal returns the agent's end of a terminal that is the program's input and both its outputs.
func (p *plumbing) terminal(who account, size terminalSize) *os.File {
	var ours, theirs int
	p.err = who.do(func() (err error) {
		const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
		if ours, err = unix.Open("/dev/ptmx", flags, 0); err != nil {
			return fmt.Errorf("cannot open a terminal: %w", err)
		}
		number, err := unix.IoctlGetUint32(ours, unix.TIOCGPTN)
		if err = errors.Join(err, unix.IoctlSetPointerInt(ours, unix.TIOCSPTLCK, 0), size.apply(ours)); err == nil {
			theirs, err = unix.Open(fmt.Sprintf("/dev/pts/%d", number), flags, 0)
		}
		if err != nil {
			_ = unix.Close(ours)
			return fmt.Errorf("cannot set up a terminal: %w", err)
		}
		return nil
	})
	if p.err != nil {
		return nil
	}
	file := p.keep(ours, theirs)
	p.theirs = append(p.theirs, p.theirs[0], p.theirs[0])
	return file
}

// start hands the program its ends. If it fails, the agent's are closed too.
func (p *plumbing) start(program program) (started *process, err error) {
	if err = p.err; err == nil {
		program.files = p.theirs
		started, err = program.start()
	}
	closeAll(p.theirs...)
	if err != nil {
		closeAll(p.ours...)
	}
	return started, err
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

type terminalSize struct{ Cols, Rows uint16 }

func (s terminalSize) apply(terminal int) error {
	return unix.IoctlSetWinsize(terminal, unix.TIOCSWINSZ, &unix.Winsize{Col: s.Cols, Row: s.Rows})
}

// A tap passes a program's output to a sink, which may block but must not keep the slice, until all its writers are gone.
type tap struct {
	file syscall.RawConn
	sink func([]byte)

	mu     sync.Mutex
	buffer [32 << 10]byte
}

func newTap(file *os.File, sink func([]byte)) *tap {
	t := &tap{sink: sink}
	t.file, _ = file.SyscallConn() // fails only for nil
	go func() {
		defer closeAll(file)
		_ = t.file.Read(func(fd uintptr) bool {
			for {
				if n, err := t.read(fd); n <= 0 {
					return !errors.Is(err, syscall.EAGAIN)
				}
			}
		})
	}()
	return t
}

func (t *tap) read(fd uintptr) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n, err := syscall.Read(int(fd), t.buffer[:])
	if n > 0 {
		t.sink(t.buffer[:n])
	}
	return n, err
}

// flush returns once the sink has had all that was written before. The end of the output cannot be waited for, since
// a process that was left in the background may hold it open.
func (t *tap) flush() {
	const largestPipe = 1 << 20
	_ = t.file.Control(func(fd uintptr) {
		for total := 0; total < largestPipe; {
			n, _ := t.read(fd)
			if n <= 0 {
				return
			}
			total += n
		}
	})
}

// A tail keeps the end of a program's output, for an error's message.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) add(output []byte) {
	const most = 2 << 10
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, output[max(0, len(output)-most):]...)
	t.text = t.text[max(0, len(t.text)-most):]
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}
