package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const parallelConsumerVersion = "0.5.3.3"

//go:embed java
var javaSources embed.FS

// driver is the compiled Java driver.
type driver struct {
	classpath string
	java      string // the JVM's name and version
	virtual   bool   // it has virtual threads
}

// jdkTool returns the command for a tool of the JDK in JAVA_HOME, or without that on the PATH.
func jdkTool(name string) string {
	if home := os.Getenv("JAVA_HOME"); home != "" {
		return filepath.Join(home, "bin", name)
	}
	return name
}

// buildDriver compiles the Java driver in dir.
func buildDriver(ctx context.Context, dir string) (_ driver, err error) {
	if err := os.CopyFS(dir, javaSources); err != nil {
		return driver{}, err
	}
	dir = filepath.Join(dir, "java")
	classpath := dir + string(filepath.ListSeparator) + filepath.Join(dir, "jars", "*")
	var output []byte
	for _, step := range [][]string{
		{
			"mvn", "--batch-mode", "--quiet", "-Dparallel-consumer.version=" + parallelConsumerVersion, "-DoutputDirectory=jars",
			"org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies",
		},
		{jdkTool("javac"), "-cp", classpath, "Driver.java"},
		{jdkTool("java"), "--version"},
	} {
		cmd := exec.CommandContext(ctx, step[0], step[1:]...)
		cmd.Dir = dir
		if output, err = cmd.Output(); err != nil {
			if exit, ok := errors.AsType[*exec.ExitError](err); ok {
				output = append(output, exit.Stderr...)
			}
			return driver{}, fmt.Errorf("building the Java driver, which needs Maven and a JDK of version 17 or later: %s: %w\n%s", step[0], err, output)
		}
	}
	java, _, _ := strings.Cut(string(output), "\n")
	var vendor string
	var version int
	if _, err := fmt.Sscanf(java, "%s %d", &vendor, &version); err != nil {
		return driver{}, fmt.Errorf("reading the JDK's version from %q: %w", java, err)
	}
	return driver{classpath, java, version >= 21}, nil
}

func (d driver) command(heapMiB int) *exec.Cmd {
	return exec.Command(jdkTool("java"),
		fmt.Sprintf("-Xmx%dm", heapMiB),
		"-XX:+ExitOnOutOfMemoryError",  // or it would linger with some of its threads dead
		"-XX:+DisplayVMOutputToStderr", // where it then says so, since traces go to the standard output
		"-XX:-UsePerfData",             // a killed JVM would leave its file behind
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
		"-cp", d.classpath, "Driver",
	)
}
