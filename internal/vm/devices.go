package vm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/userinput"
)

const (
	maxDevices = 24
	// diskDrive is the drive of Config.Disk. Any other that a device names is blank.
	diskDrive  = "disk"
	blank      = "format=raw,file.driver=null-co,file.read-zeroes=on,file.size="
	blankSize  = "64M"
	floppySize = "1440K"
)

// Quern gives QEMU no network, share or character device, so a device could reach the host only by
// itself or through a path. The first kind is refused by name, and properties that are not known to
// be harmless take only numbers and switches.
var (
	deviceWord = regexp.MustCompile(`^[A-Za-z0-9][\w.:+-]{0,63}$`)
	hostDevice = regexp.MustCompile(`(?i)host|vfio|passthr|redir|proxy|remote|vsock|9p|-fs\b|mtp|rdma|ivshmem|loader|xen|ccid-card|canokey|u2f|braille|tpm|extern|spice|-gl\b|rutabaga`)
	hostKey    = regexp.MustCompile(`(?i)file|path|dir|dev$|fds?$|host|sock|driver|^help$`)
	plainValue = regexp.MustCompile(`^(on|off|auto|true|false|yes|no|0x[0-9a-fA-F]+|\d+(\.\d+)?[kKMG]?)$`)
	textKeys   = []string{"id", "bus", "addr", "port", "drive", "serial", "mac", "model", "vendor", "product", "ver", "uuid", "wwn", "masterbus", "subsys", "nqn", "name"}
)

// CheckDevice fails for a value of QEMU's -device that could reach the host.
func CheckDevice(spec string) error {
	_, err := checkDevice(spec)
	return err
}

// checkDevice returns the drive that a device names, if any.
func checkDevice(spec string) (drive string, err error) {
	parts := strings.Split(spec, ",")
	if !deviceWord.MatchString(parts[0]) || parts[0] == "help" {
		return "", errors.New("want a name such as edu, and then properties, as in nvme,serial=1,drive=blank")
	}
	if hostDevice.MatchString(parts[0]) {
		return "", errors.New("it would connect the guest to the host")
	}
	for _, part := range parts[1:] {
		switch key, value, _ := strings.Cut(part, "="); {
		case hostKey.MatchString(key):
			return "", fmt.Errorf("%.64s would connect the guest to the host", key)
		case !deviceWord.MatchString(key) || !deviceWord.MatchString(value):
			return "", fmt.Errorf("%.80q is not NAME=VALUE, in letters, digits and . : + - _", part)
		case !plainValue.MatchString(value) && !slices.Contains(textKeys, key):
			return "", fmt.Errorf("%s takes only a number, on or off here; those that take text are %s", key, strings.Join(textKeys, ", "))
		case key == "drive":
			drive = value
		}
	}
	return drive, nil
}

// checkHardware checks the devices and the disk, and makes the arguments for them.
func (c *Config) checkHardware() error {
	if len(c.Devices) > maxDevices {
		return userinput.Errorf("a VM has at most %d more devices, not %d", maxDevices, len(c.Devices))
	}
	var drives, devices []string
	// With snapshot=on, QEMU opens the image read-only and keeps what is written in a temporary file.
	addDrive := func(id, backing string) { drives = append(drives, "-drive", "if=none,snapshot=on,id="+id+","+backing) }
	taken := false
	for _, spec := range c.Devices {
		switch drive, err := checkDevice(spec); {
		case err != nil:
			return userinput.Errorf("the device %.120q: %w", spec, err)
		case drive == diskDrive && c.Disk == "":
			return userinput.Errorf("the device %q wants the image of --disk, and none is given", spec)
		case drive == diskDrive:
			taken = true
		case drive != "" && strings.HasPrefix(spec, "floppy,"):
			addDrive(drive, blank+floppySize)
		case drive != "":
			addDrive(drive, blank+blankSize)
		}
		devices = append(devices, "-device", spec)
	}
	if c.Disk != "" {
		format, err := diskFormat(c.Disk)
		if err != nil {
			return userinput.Errorf("the disk image: %w", err)
		}
		if c.Disk, err = filepath.Abs(c.Disk); err != nil {
			return err
		}
		addDrive(diskDrive, "format="+format+",file.driver=file,file.filename="+strings.ReplaceAll(c.Disk, ",", ",,"))
		// First, so that it is vda.
		if !taken {
			devices = append([]string{"-device", "virtio-blk-pci,drive=" + diskDrive}, devices...)
		}
	}
	c.hardware, c.virtioDisk = slices.Concat(drives, devices), c.Disk != "" && !taken
	return nil
}

// diskFormat keeps QEMU from guessing, which might find a format that names other files of the host.
func diskFormat(path string) (string, error) {
	const sector = 512
	if info, err := os.Stat(path); err != nil {
		return "", err
	} else if !info.Mode().IsRegular() || info.Size() < sector {
		return "", fmt.Errorf("%s is not a file of %d bytes or more", path, sector)
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	var header [80]byte
	if _, err := io.ReadFull(file, header[:]); err != nil || string(header[:4]) != "QFI\xfb" {
		return "raw", err
	}
	const versionAt, backingAt, featuresAt, dataFile = 4, 8, 72, 1 << 2
	be := binary.BigEndian
	if be.Uint64(header[backingAt:]) != 0 || be.Uint32(header[versionAt:]) >= 3 && be.Uint64(header[featuresAt:])&dataFile != 0 {
		return "", fmt.Errorf("%s names another file, which could be any of the host's; 'qemu-img convert' makes an image that stands alone", path)
	}
	return "qcow2", nil
}

// checkDiskDriver fails if the guest would not see the disk.
func (c *Config) checkDiskDriver() error {
	for _, option := range []string{"VIRTIO_PCI", "VIRTIO_BLK"} {
		loaded := false
		for _, m := range c.Modules {
			loaded = loaded || m.Name == strings.ToLower(option)
		}
		if c.virtioDisk && !loaded && !c.Kernel.Config.Has(option) {
			return userinput.Errorf("the kernel in %s cannot see the disk; it needs CONFIG_%s=y, or --module %s", c.Kernel.Dir, option, strings.ToLower(option))
		}
	}
	return nil
}

var refusedLine = regexp.MustCompile(`(?m)^\S+: (-(?:device|drive) .*)`)

// refusedHardware returns an error if QEMU has ended over a device or a drive.
func refusedHardware(log []byte) error {
	if m := refusedLine.FindSubmatch(log); m != nil {
		return userinput.Errorf("QEMU refuses %s", Printable(string(m[1])))
	}
	return nil
}
