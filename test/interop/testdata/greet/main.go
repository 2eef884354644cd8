// Command greet is the one program in a root that a test makes.
package main

func main() { println("hello") }
