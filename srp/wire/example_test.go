package wire_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/srptd/srptd/srp/wire"
)

// A host asks for eight blocks, and the target answers.
func Example() {
	// The host names the registered memory into which the target is to write.
	read := wire.Command{
		Tag: 7,
		CDB: []byte{0x28, 0, 0, 0, 0, 0, 0, 0, 8, 0}, // READ(10)
		In: wire.Buffer{
			Format: wire.FormatDirect,
			List:   wire.Descriptors{}.Append(wire.Descriptor{Addr: 0x10000, Key: 0x2a, Length: 4096}),
		},
	}
	const noImmediateData = 0
	iu := read.Append(nil, noImmediateData)

	// The target looks at the header to learn what to decode.
	kind, tag, err := wire.Header(iu)
	if err != nil {
		log.Fatal(err)
	}
	var command wire.Command
	if err := command.Decode(iu, noImmediateData); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s %d: opcode %#x, %d bytes to %#x\n", kind, tag, command.CDB[0], command.In.Length, command.In.List.At(0).Addr)

	// After its RDMA WRITE it sends the status, and gives the host its credit back.
	good := wire.Response{Tag: command.Tag, Credits: 1}
	var response wire.Response
	if err := response.Decode(good.Append(nil)); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("response %d: status %d, %d credit\n", response.Tag, response.Status, response.Credits)

	// Output:
	// SRP_CMD 7: opcode 0x28, 4096 bytes to 0x10000
	// response 7: status 0, 1 credit
}

// A malformed IU brings the reason with which a target logs its sender out.
func ExampleError_Reason() {
	write := wire.Command{
		CDB: []byte{0x2a, 0, 0, 0, 0, 0, 0, 0, 1, 0}, // WRITE(10)
		Out: wire.Buffer{Format: wire.FormatDirect, List: wire.Descriptors{}.Append(wire.Descriptor{Length: 512})},
	}
	iu := write.Append(nil, 0)

	var command wire.Command
	if malformed, ok := errors.AsType[*wire.Error](command.Decode(iu[:len(iu)-1], 0)); ok {
		fmt.Println(malformed)
		fmt.Println(malformed.Reason() == wire.LogoutBadOutCount)
	}

	// Output:
	// the command ends inside its data-out descriptors
	// true
}
